"""Small run folders with just the replies that a test wants."""

import devicemark
from support.commands import write_rows

RIGHT, WRONG = "\\boxed{A}", "\\boxed{B}"
LOOP = "Let me check that once more, to be sure of it. " * 40


def lettered_run(out, name, replies, system=None, **options):
    """One question for each reply, whose gold is A. A reply is its text, or its fields."""
    items = [
        {"test": "mmlu_pro", "key": str(key), "prompt": f"Question {key}?", "gold": "A", "n_options": 4}
        | ({"system": system} if system else {})
        for key in range(len(replies))
    ]
    rows = [
        {"test": "mmlu_pro", "key": str(key), "capped": False}
        | (reply if isinstance(reply, dict) else {"reply": reply})
        for key, reply in enumerate(replies)
    ]
    battery, file = write_rows(out / "questions.jsonl", items), write_rows(out / "replies.jsonl", rows)
    return devicemark.score(file, name=name, battery=str(battery), out=out, **options).path


def line(test, key, followed, loosely=None):
    """Of items.jsonl. `followed` is the verdict, or for IFEval one for each instruction."""
    if test != "ifeval":
        return {"test": test, "key": str(key), "answered": True, "correct": followed}
    passes = {"strict": followed, "loose": loosely or followed}
    return line("any", key, all(followed)) | {
        "test": test,
        "ifeval": {kind: {"prompt": all(each), "instructions": each} for kind, each in passes.items()},
        "rules": [{"id": "a:b", "strict": one, "loose": other} for one, other in zip(*passes.values(), strict=True)],
    }
