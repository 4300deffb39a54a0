"""The GGUF backend sizes itself to the model and the machine."""

import re
import subprocess

import pytest
from support.commands import as_json, devicemark, write_rows
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api
from devicemark.core.options import ModelOptions
from devicemark.runtimes.llama_cpp.gguf_file import GgufFile
from devicemark.runtimes.llama_cpp.tuning import Shape
from devicemark.support.process import free_port

QWEN3 = {"block_count": 28, "attention.head_count": 16, "attention.head_count_kv": 8, "embedding_length": 1024}
QWEN3 |= {"attention.key_length": 128, "attention.value_length": 128}


def shape_of(fields):
    return Shape.from_header({"general.architecture": "a"} | {f"a.{name}": value for name, value in fields.items()})


def test_a_tokens_bytes_are_what_llama_cpp_allocates(llama_server, thinker_ggufs):
    path = thinker_ggufs / "plain.gguf"
    words = [llama_server, "-m", path, "-c", 2048, "-np", 1, "--host", "127.0.0.1", "--port", free_port(), "-v"]
    with subprocess.Popen(list(map(str, words)), stderr=subprocess.PIPE, text=True, errors="replace") as server:
        found = (re.search(r"kv_cache: size = +([\d.]+) MiB", line) for line in server.stderr)
        megabytes = float(next(filter(None, found))[1])
        server.kill()
    assert GgufFile(ModelOptions(str(path))).shape.token_bytes * 2048 == megabytes * 2**20


def test_a_hybrid_counts_only_its_attention_and_takes_no_drafts():
    assert shape_of(QWEN3) == Shape(114_688, full_attention=True)
    assert shape_of(QWEN3 | {"full_attention_interval": 4, "ssm.state_size": 128}) == Shape(28_672, False)
    assert shape_of(QWEN3 | {"attention.head_count_kv": [0, 0, 8], "shortconv.l_cache": 3}) == Shape(4096, False)


def test_slots_fit_half_the_free_memory():
    assert [shape_of(QWEN3).slots(5376, gb << 30, on_cpu=True) for gb in (-1, 1, 8, 64)] == [1, 1, 6, 16]


def test_a_build_is_given_only_the_settings_that_it_knows():
    assert shape_of(QWEN3).fast_flags(on_cpu=True, drafts=True, usage="-fa, --flash-attn  enable it") == []
    hybrid = shape_of(QWEN3 | {"ssm.state_size": 128})
    assert hybrid.fast_flags(on_cpu=True, drafts=True, usage="--flash-attn [on|off|auto] ngram-mod") == []


@pytest.mark.parametrize(("memory", "slots"), [(2**34, 12), (0, 1)])
def test_a_run_takes_the_slots_that_it_can_fill_and_drafts_change_no_reply(
    memory, slots, thinker_ggufs, tmp_path, monkeypatch
):
    monkeypatch.setattr("devicemark.runtimes.llama_cpp.backend.available_memory", lambda: memory)
    battery = write_rows(tmp_path / "b", [BATTERY[1 + key % 2] | {"key": key} for key in range(12)])
    words = ["--battery", battery, "--max-tokens", CAP, "--out", tmp_path, "--name", "run", "--device", "cpu"]
    devicemark("run", "--model", thinker_ggufs / "plain.gguf", "--thinking", "on", *words)
    run = api.load(tmp_path / "run")
    assert_follows_script(run, thinking=True)
    assert run.setup["runtime"]["slots"] == slots
    assert run.setup["runtime"]["flags"] == ["--flash-attn", "off", "--spec-type", "ngram-mod"]


def test_decode_speed_is_measured_without_drafts(llama_server, thinker_ggufs, tmp_path):
    recorder = tmp_path / "llama-server"
    recorder.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path / "calls"}\nexec {llama_server} "$@"\n')
    recorder.chmod(0o755)
    as_json("speed", "--model", thinker_ggufs / "plain.gguf", "--trials", 1, "--llama-server", recorder)
    assert "--parallel 1" in (tmp_path / "calls").read_text() and "ngram" not in (tmp_path / "calls").read_text()
