"""What a release promises to later ones. These expectations are added to, and never changed."""

import inspect
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import CASES, SMOLLM, devicemark, edit_json, read_rows, refusal, write_rows

import devicemark as api


@pytest.fixture
def format_1(tmp_path):
    return shutil.copytree(CASES / "format-1", tmp_path / "run")


def test_the_public_api():
    assert set(api.__all__) >= {"DevicemarkError", "RunFolder", "RunStopped", "__version__", "load", "run", "score"}
    shared = {"battery", "battery_seed", "data_dir", "limit", "max_tokens", "model", "name", "out", "thinking"}
    running = {"backend", "batch_size", "device", "dtype", "revision", "server", "trust_remote_code"}
    assert set(inspect.signature(api.run).parameters) >= shared | running
    assert set(inspect.signature(api.score).parameters) >= shared | {"replies", "prompt_opens_thought"}
    with pytest.raises(api.DevicemarkError, match="--limit"):
        api.run("any", limit=0)


def test_a_finished_run_of_format_1_opens_whole(format_1):
    assert api.load(format_1).items == read_rows(CASES / "format-1/items.jsonl")
    devicemark("verify", format_1)


def test_an_unfinished_run_of_format_1_carries_on(format_1):
    before = api.load(format_1)
    for name in ("scores.json", "items.jsonl"):
        (format_1 / name).unlink()
    write_rows(format_1 / "journal.jsonl", read_rows(format_1 / "journal.jsonl")[:2])
    asked = {"battery": "fresh", "limit": 3, "max_tokens": 24, "revision": before.setup["revision"], "device": "cpu"}
    after = api.run(SMOLLM, **asked, out=format_1.parent, name="run")
    assert after.setup["resumed_items"] == 2
    assert [row["answer"] for row in after.items] == [row["answer"] for row in before.items]


def test_a_later_format_asks_for_an_upgrade(format_1):
    edit_json(format_1 / "setup.json", format_version=999)
    assert "Upgrade" in refusal("compare", format_1, format_1)


def test_the_command_reference_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[1] / "tools/write_cli_reference.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["reference"](), "run tools/write_cli_reference.py"


def test_the_commands_that_only_read_folders_import_no_torch():
    code = "import sys, devicemark.cli, devicemark.analysis.compare, devicemark.publish.board.site; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "click" in modules and not {"torch", "transformers", "sympy"} & modules
