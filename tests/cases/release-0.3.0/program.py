"""A program that follows the docs of release 0.3.0. It takes a scratch folder, and is never edited."""

import json
import sys
from pathlib import Path

import devicemark
from devicemark import DevicemarkError, RunFolder, RunStopped

out = Path(sys.argv[1])
battery = out / "questions.csv"
battery.write_text("prompt,gold\n" + "".join(f"What is {n} and one?,{n + 1}\n" for n in range(30)))


def scored(name, right):
    asked = devicemark.prompts(battery)
    replies = [{"key": one["key"], "reply": str(n + 1) if n < right else "no"} for n, one in enumerate(asked)]
    return devicemark.score(replies, battery=battery, name=name, out=out)


base, worse = scored("base", 30), scored("worse", 15)
assert isinstance(base, RunFolder) and (base.path, base.name) == (out / "base", "base")
assert (base.scores["composite"]["value"], base.setup["thinking"], base.setup["deviations"]) == (1.0, "off", [])
assert json.loads(json.dumps([base.setup, base.scores, base.items])) == [base.setup, base.scores, base.items]
assert len([item["key"] for item in devicemark.load(worse.path).items if not item["correct"]]) == 15
assert devicemark.score(base).path == base.path
assert devicemark.verify(base, battery=battery)["status"] == "sound"
assert devicemark.compare(base, worse.path, fail_if_worse=True)["gate"]["failed"]

run = devicemark.run("HuggingFaceTB/SmolLM2-135M-Instruct", battery="fresh", limit=3, max_tokens=2, out=out)
assert run.name == "HuggingFaceTB__SmolLM2-135M-Instruct__fresh__limit3__max2"
assert run.setup["deviations"] == ["a limit of 3 items", "a cap of 2 tokens"]

try:
    devicemark.run("any", limit=0)
except DevicemarkError as error:
    assert issubclass(RunStopped, DevicemarkError) and not isinstance(error, RunStopped)
else:
    raise AssertionError
print("ran on", devicemark.__version__)
