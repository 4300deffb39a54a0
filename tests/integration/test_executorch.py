"""The programs are real, and tools/make_executorch_cases.py makes them."""

import os
import shutil
import venv
from contextlib import closing
from unittest.mock import ANY

import psutil
import pytest
from support.commands import CASES, as_json, devicemark, journal_length, read_rows, refusal
from support.generating import generated_ids
from support.journals import ids_by_run, sampled_conversations
from support.thinker import CAP, assert_follows_script
from transformers import AutoTokenizer

import devicemark as api
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.runtimes import open_local
from devicemark.runtimes.executorch.process import WorkerProcess
from devicemark.runtimes.executorch.program import Program, read_program
from devicemark.support.files import file_hash
from devicemark.support.reporter import Reporter

PROGRAMS = CASES / "executorch"
THINKER, PTE, SMALL_PTE = (PROGRAMS / name for name in ("thinker", "thinker.pte", "thinker-small.pte"))


@pytest.fixture
def run(tiny_run):
    if not os.environ.get("DEVICEMARK_EXECUTORCH_PYTHON"):
        pytest.skip("ExecuTorch needs an environment of its own: set DEVICEMARK_EXECUTORCH_PYTHON")
    return [*tiny_run, "--tokenizer", THINKER]


def workers():
    return [child for child in psutil.Process().children() if any("worker.py" in word for word in child.cmdline())]


def test_a_program_tells_its_context_chunk_and_quantization():
    size = len(AutoTokenizer.from_pretrained(THINKER))
    assert read_program(PTE) == Program(400, 7, False, size, "float32", None, ANY)
    assert read_program(SMALL_PTE) == Program(64, 1, False, size, "float32", "int4", ANY)
    assert read_program(PROGRAMS / "convolving.pte") == Program(64, 4, True, size, "float32", None, ANY)
    # Keys and values, for 2 layers of width 64.
    assert 1 <= read_program(PTE).working_bytes / (2 * 2 * 64 * 400 * 4) < 2


def test_thinking_off_on_and_under_a_budget_is_transformers_own(run, tiny_run, tmp_path):
    (folder := tmp_path / "model").mkdir()
    shutil.copy(PTE, folder)
    sweep = ["--thinking", "both", "--thinking-budget", "6,none"]
    devicemark(*run, "--model", folder, *sweep, "--batch-size", 2)
    devicemark(*tiny_run, "--model", THINKER, "--dtype", "float32", *sweep, "--out", tmp_path / "original")
    assert ids_by_run(tmp_path) == ids_by_run(tmp_path / "original") and len(ids_by_run(tmp_path)) == 3
    assert_follows_script(api.load(tmp_path / "run"), thinking=False)
    assert_follows_script(result := api.load(tmp_path / "run__thinking"), thinking=True)
    assert (result.setup["backend"], result.setup["model_sha256"]) == ("executorch", file_hash(PTE))
    assert result.setup["runtime"]["bytes_on_disk"] == PTE.stat().st_size
    assert not result.setup["runtime"]["reloaded_for_each_item"]
    speed = as_json("speed", "--model", folder, "--tokenizer", THINKER, "--trials", 1, "--add-to", result.path)
    assert speed["backend"] == "executorch"
    assert os.listdir(folder) == [PTE.name] and not workers()


def test_a_full_context_and_a_killed_worker(run, tmp_path, monkeypatch):
    run += ["--model", SMALL_PTE, "--thinking", "on"]
    message = refusal(*run)
    assert "export" in message and not (tmp_path / "run").exists()
    lower = int(message.split("--max-tokens ")[1].split()[0])
    assert lower < CAP
    run += ["--max-tokens", lower]
    next_token = WorkerProcess.next_token

    def killed_in_the_second_reply(self, ids, positions, *draws):
        if journal_length(tmp_path / "run") == 1 and positions == [30]:
            workers()[0].kill()
        return next_token(self, ids, positions, *draws)

    with monkeypatch.context() as patch:
        patch.setattr(WorkerProcess, "next_token", killed_in_the_second_reply)
        assert "ended by signal 9" in devicemark(*run, code=3).stderr
    assert journal_length(tmp_path / "run") == 1

    other = shutil.copytree(THINKER, tmp_path / "other")
    tokenizer = AutoTokenizer.from_pretrained(other)
    tokenizer.add_tokens(["Snow is"])
    tokenizer.save_pretrained(other)
    assert "tokenizer" in refusal(*run, "--tokenizer", other)

    devicemark(*run)
    result = api.load(tmp_path / "run")
    sky, loop = (next(row for row in result.items if row["key"] == key) for key in ("sky", "loop"))
    assert (sky["correct"], loop["correct"], loop["capped"], loop["generated_tokens"]) == (True, False, True, lower)
    assert (result.setup["quantization"], result.setup["resumed_items"]) == ("int4", 1)


def test_no_state_passes_from_one_item_to_the_next(run):
    cases = read_rows(PROGRAMS / "convolving.jsonl")
    model = ModelOptions(str(PROGRAMS / "convolving.pte"))
    with closing(open_local(model, RuntimeOptions(), Reporter(), tokenizer=str(THINKER))) as backend:
        replies = generated_ids(backend, [case["prompt"] for case in cases], 8)
        assert backend.describe()["reloaded_for_each_item"]
    assert replies == [case["reply"] for case in cases]


def test_workers_side_by_side_share_the_threads(run, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    two = RuntimeOptions(batch_size=2)
    with closing(open_local(ModelOptions(str(PTE)), two, Reporter(), tokenizer=str(THINKER))) as backend:
        assert backend.describe()["threads_each"] == 1


def test_a_program_for_another_processor_is_refused(run, tmp_path):
    (pte := tmp_path / "model.pte").write_bytes(PTE.read_bytes().replace(b"XnnpackBackend", b"NeuropilBacken"))
    message = refusal(*run, "--model", pte)
    assert "NeuropilBacken" in message and "Export it for XNNPACK" in message and not workers()


@pytest.mark.parametrize("length", [0, 6, 2000, -100])
def test_a_file_that_is_cut_short_is_refused(tmp_path, length):
    (pte := tmp_path / "model.pte").write_bytes(PTE.read_bytes()[:length])
    with pytest.raises(api.DevicemarkError, match=r"not a whole \.pte file"):
        read_program(pte)


def test_the_tokenizer_must_be_given_whole_and_be_the_models(run, tiny_run, tmp_path):
    assert "--tokenizer the Hub id" in refusal(*tiny_run, "--model", PTE)
    for wrong in (THINKER / "tokenizer.json", tmp_path, tmp_path / "absent"):
        assert "--tokenizer the Hub id" in refusal(*run, "--model", PTE, "--tokenizer", wrong)
    tokenizer = AutoTokenizer.from_pretrained(THINKER)
    tokenizer.add_tokens([f"word{number}" for number in range(100)])
    tokenizer.save_pretrained(tmp_path / "wider")
    assert "and thinker.pte has 401" in refusal(*run, "--model", PTE, "--tokenizer", tmp_path / "wider")


def test_without_executorch_inspect_works_and_run_gives_the_install_command(tiny_run, tmp_path, monkeypatch):
    monkeypatch.delenv("DEVICEMARK_EXECUTORCH_PYTHON", raising=False)
    model = ["--model", PTE, "--tokenizer", THINKER]
    assert as_json("inspect", *model)["mode"] == "switchable"
    venv.create(tmp_path / "bare")
    for python in (tmp_path / "bare", tmp_path / "absent"):
        assert "pip install executorch" in refusal(*tiny_run, *model, "--executorch-python", python)


def test_samples_of_a_conversation_are_the_engines(run, tmp_path):
    assert sampled_conversations(tmp_path, PTE, tokenizer=THINKER) == sampled_conversations(tmp_path, THINKER)
