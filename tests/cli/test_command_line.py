import shlex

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
