"""The kernels, a whole run and the folder commands, on the Pythons that tools/platforms/ builds."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.commands import read_rows, write_rows
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api

ROOT = Path(__file__).parents[2]
KERNELS = [f"tests/engine/test_{name}.py" for name in ("kernels", "compiled_model", "loading", "replay")]
SUITES = {
    # The other tests of kernels take long under emulation, and add no instruction.
    "arm64": [*KERNELS, "-k", "NEON or each_task or never_reads or same_bits and (llama or qwen3.5)"],
    "windows": [
        *KERNELS,
        "tests/engine/test_compression.py",
        "tests/engine/test_logit_bounds.py",
        "tests/runner/test_run.py",
        "tests/runtimes/test_process.py",
        "tests/store",
        "tests/verifier",
    ],
}
on_each = pytest.mark.parametrize("platform", SUITES)


def python_of(platform, *words, cwd=ROOT):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("DEVICEMARK", "PYTEST"))}
    command = [ROOT / ".cache/platforms" / platform / "python", *map(str, words)]
    done = subprocess.run(command, input="", capture_output=True, errors="replace", cwd=cwd, env=environment)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


@on_each
def test_the_suite_passes(platform):
    print(
        python_of(platform, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "not slow", *SUITES[platform])[-300:]
    )


@on_each
def test_a_whole_run_writes_this_machines_tokens_and_every_command_takes_its_folder(platform, thinkers, tmp_path):
    def devicemark(*words):
        return python_of(platform, "-m", "devicemark", *words, cwd=tmp_path)

    model = shutil.copytree(thinkers / "plain", tmp_path / "my modèl")
    battery = write_rows(tmp_path / "b.jsonl", BATTERY)
    devicemark(
        "run", "--model", model.name, "--battery", "b.jsonl", "--max-tokens", CAP, "--thinking", "both", "--name", "r"
    )
    there = api.load(tmp_path / "runs/r__thinking")
    here = api.run(model, battery=battery, max_tokens=CAP, thinking="on", out=tmp_path / "here")
    assert_follows_script(there, thinking=True)
    assert read_rows(there.path / "journal.jsonl") == read_rows(here.path / "journal.jsonl")
    assert there.setup["hardware"]["system"] == {"arm64": "Linux aarch64", "windows": "Windows AMD64"}[platform]
    assert there.setup["runtime"]["kernels"] and there.setup["model_sha256"] == here.setup["model_sha256"]

    assert "AGREE" in python_of(platform, "runs/r/recompute.py", cwd=tmp_path)
    devicemark("speed", "--reported-on", "Pixel", "--decode", 9, "--add-to", "runs/r", "runs/r__thinking")
    assert json.loads(devicemark("compare", "runs/r", "runs/r__thinking", "--within", 60, "--json"))["n"] == 4
    assert "SOUND" in devicemark("verify", f"here/{here.name}", "--battery", "b.jsonl")
    assert "sky" in devicemark("show", "runs/r")
    devicemark("board", "runs", "--out", "site")
    devicemark("export", "runs/r", "--no-text", "--out", "bare")
    assert api.verify(there, battery=battery)["status"] == "sound" and api.load(tmp_path / "bare/r").scores["n"] == 4
