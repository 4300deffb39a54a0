"""Running devicemark as a user does, and reading what it leaves."""

import json
import subprocess
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from devicemark.cli import cli
from devicemark.core import wording

CASES = Path(__file__).parents[1] / "cases"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def overridden(words):
    """Tests add to a common command, so the last value of an option replaces those before it."""
    words, command = [str(word) for word in words], cli.commands.get(words[0]) if words else None
    for option in command.params if command else ():
        while not (option.multiple or getattr(option, "is_flag", True)) and words.count(option.opts[0]) > 1:
            at = words.index(option.opts[0])
            del words[at : at + 1 + option.nargs]
    return words


def devicemark(*words, code=0):
    result = CliRunner().invoke(cli, overridden(words), catch_exceptions=False, prog_name="devicemark")
    assert result.exit_code == code, result.output
    return result


def as_json(*words, code=0):
    return json.loads(devicemark(*words, "--json", code=code).stdout)


def refusal(*words):
    return devicemark(*words, code=2).stderr


def start(*words, **options):
    """In a process of its own, for tests of signals and of the environment."""
    command = [sys.executable, "-m", "devicemark", *overridden(words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, code=0):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == code, output
    assert "Traceback" not in output
    return output


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def recompute(folder, code=0):
    result = subprocess.run([sys.executable, "-I", "-S", folder / "recompute.py"], capture_output=True, text=True)
    assert result.returncode == code, result.stdout + result.stderr
    return result.stdout + result.stderr


def read_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def deviations(run):
    return list(map(wording.words, run.deviations))


def journal_length(folder):
    path = folder / "journal.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def cases(kind):
    return [case for case in read_rows(CASES / "scoring.jsonl") if case["kind"] == kind]
