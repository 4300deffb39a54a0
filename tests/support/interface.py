"""What a program can lean on: the flags, exit codes and JSON fields of whichever devicemark is imported.

`python tests/support/interface.py > tests/cases/release-X/interface.json` records a release's. Only the lines that
no earlier release has need be kept.
"""

import inspect
import json
import shutil
import tempfile
from pathlib import Path

import click
from click.testing import CliRunner

import devicemark
from devicemark.cli import cli

FOLDERS = Path(__file__).parents[1] / "cases/release-0.1.0"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Diagnostic, as docs/folder-format.md says, or this machine's.
UNPROMISED = ("runtime.", "packages.", "identity.")


def flags():
    for name, command in cli.commands.items():
        for parameter in command.params:
            if isinstance(parameter, click.Argument):
                yield f"{name} takes {'many arguments' if parameter.nargs < 0 else 'an argument'}"
                continue
            flag = f"{name} {parameter.opts[0]}"
            yield f"{flag} takes {0 if parameter.is_flag else parameter.nargs}"
            yield from (f"{flag} {choice}" for choice in getattr(parameter.type, "choices", ()))
            if not parameter.required:
                yield f"{flag} is optional"
            if parameter.multiple:
                yield f"{flag} may be repeated"


def arguments():
    for function in filter(inspect.isfunction, (getattr(devicemark, name) for name in devicemark.__all__)):
        for name, parameter in inspect.signature(function).parameters.items():
            yield f"{function.__name__}({name}) is {parameter.kind.description}"


def fields(value, path=""):
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from fields(entry, f"{path}.{name}".lstrip("."))
    elif isinstance(value, list) and value:
        for entry in value:
            yield from fields(entry, f"{path}[]")
    elif not path.startswith(UNPROMISED) or path == "runtime.path":
        yield path


def outputs(scratch):
    chat, suite = (shutil.copytree(FOLDERS / name, scratch / name) for name in ("chat", "likelihood"))
    cheat = shutil.copytree(chat, scratch / "cheat")
    (cheat / "scores.json").write_text((cheat / "scores.json").read_text().replace('"n": 3', '"n": 4'))
    small = ["--out", scratch, "--device", "cpu", "--limit", 3]
    commands = {
        "run": ["run", "--model", SMOLLM, "--battery", "fresh", "--max-tokens", 2, "--name", "run", *small],
        "run a suite": [
            "run",
            "--model",
            "EleutherAI/pythia-14m",
            "--battery",
            "arith-fresh",
            "--name",
            "suite",
            *small,
        ],
        "run without a model": ["run"],
        "run on no such battery": ["run", "--model", SMOLLM, "--battery", "nonesuch"],
        "score": [
            "score",
            chat / "journal.jsonl",
            "--battery",
            "fresh",
            "--limit",
            3,
            "--name",
            "score",
            "--out",
            scratch,
        ],
        "prompts": ["prompts", "--battery", "fresh", "--limit", 1],
        "inspect": ["inspect", "--model", SMOLLM, "--json"],
        "verify": ["verify", chat, "--json"],
        "verify a cheat": ["verify", cheat],
        "verify nothing": ["verify", scratch / "absent"],
        "compare": ["compare", chat, chat, "--json"],
        "compare suites": ["compare", suite, suite, "--json"],
        "compare different batteries": ["compare", chat, suite],
        "board": ["board", chat, suite, "--out", scratch / "site", "--json"],
        "export": ["export", chat, "--no-text", "--out", scratch / "bare", "--json"],
        "upload": ["upload", chat, "--repo", "a/b", "--dry-run", "--json"],
        "speed": ["speed", "--model", "EleutherAI/pythia-14m", "--trials", 1, "--json"],
        "speed reported": ["speed", "--reported-on", "Pixel", "--decode", 9, "--add-to", chat, "--json"],
    }
    for name, words in commands.items():
        result = CliRunner().invoke(cli, [str(word) for word in words], catch_exceptions=False)
        yield f"{name} exits with {result.exit_code}"
        if result.stdout.startswith("{"):
            yield from (f"{name} prints {field}" for field in fields(json.loads(result.stdout)))
    for name in ("run", "suite", "score", "bare/chat"):
        run = devicemark.load(scratch / name)
        for file in ("setup", "scores", "items"):
            yield from (f"{name}: {file} has {field}" for field in fields(getattr(run, file)))


def interface(scratch):
    return sorted({*flags(), *arguments(), *outputs(scratch)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(interface(Path(folder)), indent=0))
