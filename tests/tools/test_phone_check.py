"""tools/check_phone_runtime.py, which must be able to fail."""

import runpy
from dataclasses import replace
from pathlib import Path

from support.commands import write_rows
from support.thinker import BATTERY, CAP

import devicemark as api

TOOL = Path(__file__).parents[2] / "tools/check_phone_runtime.py"


def test_a_reply_that_parts_far_from_a_tie_fails_in_ids_and_in_text(thinkers, tmp_path, capsys):
    tool = runpy.run_path(str(TOOL))
    original, battery = thinkers / "never", write_rows(tmp_path / "tiny.jsonl", BATTERY)
    words = ["--original", original, "--battery", battery, "--limit", 4, "--max-tokens", CAP, "--out", tmp_path]
    assert tool["main"]([*map(str, [*words, "--exact", original, "--quantized", original])]) == 0
    assert "4 of 4 replies and counts are the same" in (said := capsys.readouterr().out) and "retention 100%" in said
    # It has the same weights, and its template makes them think.
    assert tool["main"]([*map(str, [*words, "--exact", thinkers / "always"])]) == 1
    assert "0 part at a near tie, and 4 elsewhere" in capsys.readouterr().out

    run = api.load(tmp_path / "original")
    tracer, ours = tool["Original"](str(original), run), tool["replies_of"](run)["math", "sum"]
    as_text = replace(ours, text="\\boxed{6}", token_ids=None)
    assert tracer.same(ours, as_text) and not tracer.same(ours, replace(as_text, generated_tokens=1))
    at, gap = tracer.parting("Add two and three.", ours, replace(as_text, text="\\boxed{5}"))
    assert at == 3 and 1 < gap < 100
