"""Runs for the board's tests: a few phones' worth of figures, and small batteries with chosen verdicts."""

import json
import shutil

import devicemark as api
from support.commands import devicemark, edit_json, write_rows

PUBLISHED = {"model": "Theirs", "composite": {"value": 0.5, "ci": [0.4, 0.6]}, "iphone_tok_s": 30, "mem_mb": 900}
PUBLISHED["quality"] = dict.fromkeys(("ifeval_mean4", "mmlu_acc", "math_acc"), 0.5)
PUBLISHED["quality"] |= dict.fromkeys(("ifeval_ci", "mmlu_ci", "math_ci"), (0.4, 0.6))


def report(folder, device, decode, memory, *more):
    devicemark("speed", "--reported-on", device, "--decode", decode, "--memory-mb", memory, *more, "--add-to", folder)


def phone_board(made_up_runs, out):
    runs = shutil.copytree(made_up_runs, out / "runs")
    edit_json(runs / "strong/setup.json", model="maker/Big-3B-Q4_K_M.gguf", quantization="Q4_K_M")
    report(runs / "strong", "Pixel 9", 12.25, 2000, "--disk-mb", 1800)
    report(runs / "weak", " pixel  9", 40, 300)
    report(runs / "weak", "iPhone", 55, 350)
    (out / "board.json").write_text(json.dumps([PUBLISHED]))
    devicemark("board", runs, "--out", out, "--reference", out / "board.json")
    return out


def quiz_run(out, name, right, items=16, tests=("mmlu_pro",), thinking="off", tokens=None, **fields):
    """In each test, the first `right` answers are right. Every reply is signed with the run's name."""
    keys = [{"test": test, "key": f"q{nth}"} for test in tests for nth in range(items)]
    battery = [key | {"prompt": f"Is {key['key']} A?", "gold": "A"} for key in keys]
    battery = [row | {"n_options": 2} if row["test"] == "mmlu_pro" else row for row in battery]
    battery = write_rows(out / f"{name}.battery", battery)
    replies = []
    for nth, key in enumerate(keys):
        letter = "A" if nth % items < right else "B"
        reply = f"{name} says \\boxed{{{letter}}}" if key["test"] == "mmlu_pro" else letter
        fields |= {"generated_tokens": tokens(nth)} if tokens else {}
        replies.append(key | {"reply": f"<think>hm</think>{reply}" if thinking == "on" else reply} | fields)
    replies = write_rows(out / f"{name}.replies", replies)
    return api.score(replies, name=name, battery=battery, thinking=thinking, out=out).path


def timed_run(out, name, right, tokens, device="Pixel 9", memory=500):
    """40 items, on a device that decodes 10 tokens a second. `tokens` gives each reply's length from its place."""
    folder = quiz_run(out, name, right, 40, tokens=tokens)
    report(folder, device, 10, memory, "--prefill", 1000)
    return folder


def budget_runs(out):
    """One model without thinking, under two budgets, and with none."""
    for name, budget, right, tokens in (
        ("off", None, 20, 50),
        ("b0", 0, 10, 60),
        ("b256", 256, 30, 300),
        ("none", None, 31, 900),
    ):
        folder = quiz_run(out, name, right, 40, thinking="off" if name == "off" else "on", generated_tokens=tokens)
        edit_json(folder / "setup.json", model="thinker", identity={"model": "thinker"}, thinking_budget=budget)
    return out
