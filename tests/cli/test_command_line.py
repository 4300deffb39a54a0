import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.commands import devicemark
from support.verdicts import RIGHT, lettered_run

from devicemark.cli import cli


@pytest.mark.parametrize(
    ("words", "option"),
    [
        ("run --server http://127.0.0.1:9 --model q8 --server http://127.0.0.1:9/v1 --model q4", "--server"),
        ("run --model m --battery fresh --battery=replica-v1", "--battery"),
        ("score r.csv --thinking on --thinking off", "--thinking"),
        ("compare a b --fail-if-worse --margin 1 --margin 9", "--margin"),
    ],
)
def test_a_repeated_option_that_takes_one_value_is_refused(words, option):
    result = CliRunner().invoke(cli, words.split())
    assert result.exit_code == 2 and result.stderr.startswith(f"Error: {option} is given 2 times")


def test_the_check_it_line_has_only_quotes_that_cmd_exe_knows(tmp_path):
    (out := tmp_path / "my runs & more").mkdir()
    folder = lettered_run(out, "run", [RIGHT])
    line = devicemark("score", folder).stdout.rpartition("Check it: ")[2]
    assert line == f'python "{folder.as_posix()}/recompute.py"\n' and len(shlex.split(line)) == 2


def test_the_command_reference_is_current():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools/write_cli_reference.py"))
    assert tool["PAGE"].read_text("utf-8") == tool["reference"](), "run tools/write_cli_reference.py"


def test_the_commands_that_only_read_folders_import_no_torch():
    code = "import sys, devicemark.cli, devicemark.stats.compare, devicemark.report.board.site; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "click" in modules and not {"torch", "transformers", "sympy"} & modules


def test_help_gives_each_command_one_whole_line():
    lines = CliRunner().invoke(cli, ["--help"], terminal_width=78).output.partition("Commands:\n")[2]
    lines = lines.partition("\n\n")[0].splitlines()
    assert [line.split()[0] for line in lines] == list(cli.commands)
    assert all(line.endswith(".") and not line.endswith("...") for line in lines)


@pytest.mark.parametrize("name", cli.commands)
def test_the_example_in_a_commands_help_parses(name):
    command = cli.commands[name]
    assert f"Example:\n  devicemark {name} {command.example}\n" in devicemark(name, "--help").output
    command.make_context(name, shlex.split(command.example.partition(" > ")[0]))


def test_a_run_says_what_it_will_do_before_it_imports_anything_slow():
    code = (
        "import sys, click, devicemark.cli\n"
        "click.echo = lambda text, **_: sys.exit(' '.join([text, *sys.modules]))\n"
        "devicemark.cli.cli(['run', '--model', 'my/model'])"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.split()
    assert "my/model" in " ".join(said[:8]) and "click" in said
    assert not {"torch", "transformers", "huggingface_hub", "httpx", "numpy", "babel"} & set(said)
