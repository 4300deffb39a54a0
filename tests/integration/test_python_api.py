"""`prompts`, `score`, `verify` and `compare` give in Python what their commands print."""

import json

import pytest
from support.commands import as_json, devicemark

import devicemark as api


@pytest.fixture
def battery(tmp_path):
    (tmp_path / "sums.csv").write_text("prompt,gold\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(12)))
    return tmp_path / "sums.csv"


def test_prompts_go_out_and_replies_come_back_to_be_scored_checked_and_gated(battery, tmp_path):
    asked = api.prompts(battery, system="Be brief.")
    printed = devicemark("prompts", "--battery", battery, "--system", "Be brief.").stdout
    assert asked == list(map(json.loads, printed.splitlines())) and len(asked) == 12

    def scored(name, error):
        replies = (line | {"reply": str(int(line["prompt"].split()[0]) + 1 + error)} for line in asked)
        return api.score(replies, battery=battery, system="Be brief.", name=name, out=tmp_path)

    good, bad = scored("good", 0), scored("bad", 1)
    assert (good.scores["composite"]["value"], api.score(bad).scores["composite"]["value"]) == (1, 0)
    report = api.verify(good, battery=battery)
    assert report == as_json("verify", good.path, "--battery", battery)["folders"][0] and report["status"] == "sound"
    result = api.compare(good, bad.path, fail_if_worse=True)
    assert result == as_json("compare", good.path, bad.path, "--fail-if-worse", code=1) and result["gate"]["failed"]
    assert api.compare(bad, good, good) == as_json("compare", bad.path, good.path, good.path)
    with pytest.raises(api.DevicemarkError, match="list is not a run"):
        api.compare([good, bad])
    with pytest.raises(TypeError, match="modle"):
        api.verify(good, modle="any")


def test_a_doubtful_battery_is_warned_of(tmp_path):
    (tmp_path / "capitals.csv").write_text("test,prompt,gold\nmath,Capital of France?,Paris\n")
    with pytest.warns(UserWarning, match="math"):
        api.prompts(tmp_path / "capitals.csv")
