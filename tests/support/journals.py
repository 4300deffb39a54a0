"""Reading the tokens that runs wrote."""

import devicemark as api
from support.commands import read_rows, write_rows
from support.thinker import BATTERY


def ids_by_run(out):
    journals = out.glob("*/journal.jsonl")
    return {path.parent.name: {row["key"]: row["token_ids"] for row in read_rows(path)} for path in journals}


def sampled_conversations(out, model, **options):
    """The answers of the thinker, which strays from its script at this temperature."""
    earlier = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello, friend"}]
    battery = write_rows(out / "turns", [BATTERY[1] | {"messages": earlier}, BATTERY[2]])
    settings = {"temperature": 2.5, "top_k": 20, "samples": 3, "max_tokens": 12}
    answers = [row["answer"] for row in api.run(model, battery=battery, out=out, **settings | options).items]
    assert len(set(answers)) > 2
    return answers
