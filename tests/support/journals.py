"""Reading the tokens that runs wrote."""

from support.commands import read_rows


def ids_by_run(out):
    journals = out.glob("*/journal.jsonl")
    return {path.parent.name: {row["key"]: row["token_ids"] for row in read_rows(path)} for path in journals}
