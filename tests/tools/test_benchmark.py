"""The benchmark's checks and its arithmetic. No speed is asserted."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from support.commands import edit_json, write_rows
from support.gguf_writer import write_gguf
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForCausalLM

sys.path.append(str(Path(__file__).parents[2]))
from tools import shaped_model
from tools.benchmark import __main__ as loaded
from tools.benchmark import headline, limit, thoughts, whole_command


@pytest.fixture(scope="session")
def shaped(built_once, llama_server):
    def fill(out):
        shaped_model.write_shaped_model("tiny", out / "model", replies=3, mean_length=12)
        write_gguf(out / "model", out / "model.gguf", "BF16")

    return built_once("shaped", fill)


def benchmark(*words, code=0):
    result = CliRunner().invoke(headline.main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


@pytest.fixture
def earlier_commit(tmp_path_factory, monkeypatch):
    """One that is known by its default of float16."""
    repository = tmp_path_factory.mktemp("repository")
    package = shutil.copytree(whole_command.CHECKOUT / "devicemark", repository / "devicemark")
    start = package / "__main__.py"
    start.write_text("import sys; sys.argv += ['--dtype', 'float16']\n" + start.read_text())
    for words in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Begin"]):
        subprocess.run(["git", *words], cwd=repository, check=True, capture_output=True)
    monkeypatch.setattr(whole_command, "CHECKOUT", repository)
    return "HEAD"


def test_every_system_writes_the_expected_replies(shaped, llama_server, earlier_commit, tmp_path):
    words = [shaped / "model", "--results", tmp_path, "--llama-program", llama_server]
    shown = benchmark(*words, "--commit", earlier_commit, "--llama-server", f"{shaped}/model.gguf 2")
    assert shown.count("| float16 |") == shown.count("at HEAD | float16 |") == 1
    assert shown.count("| 3 of 3 |") == 3 and "| BF16 GGUF |" in shown and "is the limit" in shown
    assert [json.loads(path.read_text())["tokens"] for path in tmp_path.iterdir()] == [3 * (12 + 1)] * 3


def test_an_unexpected_reply_fails_the_benchmark(shaped, llama_server, tmp_path):
    model = shutil.copytree(shaped / "model", tmp_path / "model")
    edit_json(model / "expected.json", **{"1": "other words"})
    words = [model, "--results", tmp_path, "--llama-program", llama_server, "--peers-only"]
    assert "| 2 of 3 |" in benchmark(*words, "--llama-server", f"{shaped}/model.gguf 1", code=1)


def test_a_system_is_judged_by_its_median_time_and_by_all_its_replies():
    machine = {"gflops": 1, "bfloat16_gflops": 2, "gb_per_second": 3}

    def runs(*figures):
        return [whole_command.Result(seconds, mb, "", 60, {"0": reply}, {}, machine) for seconds, mb, reply in figures]

    ours, theirs = runs((9, 5, "a"), (2, 7, "a"), (3, 6, "a")), runs((6, 1, "a"), (5, 1, "b"), (7, 1, "a"))
    assert headline.table({"ours": ours, "theirs": theirs}, {"0": "a"}).splitlines()[2:] == [
        "| ours |  | 3.0 | 9.0, 2.0, 3.0 | 20.0 | 1.00 | 7 | 1 of 1 | 1 | 2 | 3 |",
        "| theirs |  | 6.0 | 6.0, 5.0, 7.0 | 10.0 | 2.00 | 1 | 0 of 1 | 1 | 2 | 3 |",
    ]


def test_replayed_thoughts_count_the_drafts_that_were_right(shaped, tmp_path):
    rows = write_rows(tmp_path / "thoughts.jsonl", [{"reply": "Wait, let me check that once more. " * 6}])
    result = CliRunner().invoke(thoughts.main, [str(shaped / "model"), str(rows)], catch_exceptions=False)
    without, with_drafts = map(int, re.findall(r"(\d+) of \d+ drafted", result.stdout))
    assert without == 0 and with_drafts > 20


def test_the_limits_arithmetic_is_what_torch_counts(shaped):
    model = AutoModelForCausalLM.from_pretrained(shaped / "model", dtype=torch.float32, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(1, 200, dtype=torch.long), logits_to_keep=1)
    # Eager attention multiplies every pair of positions.
    counts = {"steps": 1, "chunks": 1, "tokens_fed": 200, "logit_rows": 1, "positions_read": 200}
    runtime = {"counts": counts | {"positions_attended": 200**2}, "bytes": {"position": 0, "state": 0}}
    work = limit.work_of(shaped / "model", runtime)
    assert work.gflop * 1e9 == pytest.approx(counter.get_total_flops(), rel=1e-3)
    read = model.num_parameters() - model.get_input_embeddings().weight.numel()
    assert work.gigabytes * 1e9 == pytest.approx(2 * read, rel=1e-3)


@pytest.mark.parametrize("kind", ["generation", "likelihood"])
def test_the_comparisons_with_lm_eval_run_and_agree(kind, shaped, data_dir, capsys):
    workload = {"model": str(shaped / "model"), "limit": 2, "max_tokens": 4}
    machine = {"gflops": 1, "gb_per_second": 1}
    results = {system: loaded.measure(kind, system, workload, "1") | machine for system in ("devicemark", "lm_eval")}
    loaded.report(workload, results, generated=kind == "generation", check=True)
    assert capsys.readouterr().out.count("| 2/2 |") == 2
