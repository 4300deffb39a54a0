"""A program written against release 0.1.0. It takes a scratch folder, and is never edited."""

import json
import sys
from pathlib import Path

import devicemark
from devicemark import DevicemarkError, RunFolder, RunStopped, load, run, score

out = Path(sys.argv[1])
item = {"test": "mmlu_pro", "key": 1, "prompt": "Snow is: A. white B. red", "gold": "A", "n_options": 2}
(out / "battery.jsonl").write_text(json.dumps(item))
(out / "replies.jsonl").write_text(json.dumps({"test": "mmlu_pro", "key": 1, "reply": "Hm.</think>\\boxed{A}"}))

asked = {"battery": out / "battery.jsonl", "battery_seed": None, "limit": None, "data_dir": None, "out": out}
scored = score(out / "replies.jsonl", name="phone", thinking="on", prompt_opens_thought=True, model=None, **asked)
assert isinstance(scored, RunFolder) and scored.path == out / "phone"
assert (scored.name, scored.model, scored.thinking, scored.battery) == ("phone", "phone", "on", "battery.jsonl")
assert (scored.deviations, scored.scores["composite"]["value"], scored.items[0]["parsed"]) == ([], 1.0, "A")
assert json.loads(json.dumps([scored.setup, scored.scores, scored.items])) == [scored.setup, scored.scores, scored.items]
assert type(scored.setup) is type(scored.scores) is type(scored.items[0]) is dict
assert load(str(scored.path)) == load(folder=scored.path) == scored
assert score(replies=scored.path).path == scored.path
assert RunFolder(scored.path, scored.setup, scored.scores, scored.items).model == "phone"

machine = {"backend": "transformers", "dtype": "float32", "device": "cpu", "batch_size": 1, "server": None}
model = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "revision": None, "trust_remote_code": False}
ran = run(**model, thinking="off", max_tokens=2, name=None, **machine, **asked)
assert ran.name == "HuggingFaceTB__SmolLM2-135M-Instruct__battery.jsonl__max2"
assert (ran.thinking, ran.deviations, ran.items[0]["generated_tokens"]) == ("none", ["a cap of 2 tokens"], 2)

for bad in ({"limit": 0}, {"thinking": "maybe"}, {"dtype": "int3"}, {"battery": "nonesuch"}):
    try:
        run("any", **bad)
    except DevicemarkError as error:
        assert error.exit_code == 2 and not isinstance(error, RunStopped)
    else:
        raise AssertionError(bad)
assert issubclass(RunStopped, DevicemarkError) and RunStopped.exit_code == 3
print("ran on", devicemark.__version__)
