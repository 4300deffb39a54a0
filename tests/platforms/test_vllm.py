"""`--backend vllm` on the real vLLM that tools/platforms/vllm.sh builds."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest
from support import caller as taught
from support.commands import devicemark, finish, journal_length, read_rows, recompute, start, wait_for, write_rows
from support.phone import only_loopback
from support.thinker import BATTERY, CAP, assert_follows_script
from support.tuning import QUESTIONS, generated, load, lora, replies, shaken

import devicemark as api

PYTHON = Path(__file__).parents[2] / ".cache/platforms/vllm/env"
FLAGS = """--enforce-eager -cc '{"custom_ops":["none"]}' --kernel-config '{"enable_jit_warmup":false}'"""
ON_A_CPU = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}


@pytest.fixture
def vllm(monkeypatch):
    for name, value in ON_A_CPU.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("DEVICEMARK_VLLM_PYTHON", str(PYTHON))
    with only_loopback():
        yield {"backend": "vllm", "vllm_args": FLAGS}


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def test_two_replicas_follow_the_script_under_budgets_and_a_killed_vllm_loses_nothing(
    thinkers, vllm, tmp_path, monkeypatch
):
    two = {"VLLM_CPU_SIM_MULTI_NUMA": "1", "VLLM_CPU_NUM_OF_RESERVED_CPU": "0", "VLLM_CPU_OMP_THREADS_BIND": "auto"}
    for name, value in two.items():
        monkeypatch.setenv(name, value)
    battery = write_rows(tmp_path / "b", [row | {"key": f"{row['key']}{nth}"} for nth in range(8) for row in BATTERY])
    asked = {"battery": battery, "max_tokens": CAP, "thinking": "on", "thinking_budget": "5,none", "name": "run"}
    words = ["run", "--model", thinkers / "plain", "--backend", "vllm", "--out", tmp_path, "--batch-size", 2]
    words += [word for name, value in asked.items() for word in ("--" + name.replace("_", "-"), value)]
    process = start(*words, "--vllm-args", f"{FLAGS} --data-parallel-size 2")
    wait_for(lambda: journal_length(tmp_path / "run") or process.poll() is not None, 900)
    assert process.poll() is None, process.communicate()[0]
    process.send_signal(signal.SIGSTOP)
    started = descendants(process)
    addresses = {one.laddr for child in started for one in child.net_connections() if one.status == "LISTEN"}
    engines = [child for child in started if "EngineCore" in " ".join(child.cmdline())]
    next(child for child in started if "serve" in child.cmdline()).kill()
    process.send_signal(signal.SIGCONT)
    assert "vLLM has ended" in finish(process, 3)
    assert len(engines) == 2 and {address.ip for address in addresses} == {"127.0.0.1"}
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in started), 30)
    kept = read_rows(tmp_path / "run/journal.jsonl")

    # With one replica now.
    monkeypatch.setenv("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    monkeypatch.delenv("VLLM_CPU_SIM_MULTI_NUMA")
    devicemark(*words, "--vllm-args", FLAGS)
    assert read_rows(tmp_path / "run/journal.jsonl")[: len(kept)] == kept
    whole, cut = api.load(tmp_path / "run"), api.load(tmp_path / "run__budget5")
    assert_follows_script(whole, thinking=True)
    assert [run.items for run in api.run(thinkers / "plain", out=tmp_path / "own", **asked)] == [cut.items, whole.items]
    assert (whole.setup["runtime"]["vllm"], whole.setup["runtime"]["concurrency"]) == ("0.36.0", 2)
    assert "AGREE" in recompute(whole.path) and str(PYTHON) not in json.dumps(whole.setup)
    assert api.verify(whole, battery=battery, model=thinkers / "plain")["status"] == "sound"


def test_tools_are_called_and_the_settings_for_sampling_are_obeyed(caller, vllm, tmp_path):
    battery = write_rows(tmp_path / "b", taught.BATTERY)
    asked = {"battery": battery, "max_tokens": 64, "out": tmp_path, "temperature": 2.0, "samples": 2} | vllm
    # With one token to draw from, a sample is the greedy reply.
    run = api.run(caller, top_k=1, top_p=0.9, min_p=0.05, **asked)
    assert [row["cause"] for row in run.items[::2]] == [cause for *_, cause in taught.CASES]
    assert run.setup["runtime"]["context"] < 1024
    assert len({row["answer"] for row in api.run(caller, **asked).items}) > len(taught.CASES)


def test_a_lora_gives_pefts_replies(thinkers, vllm, tmp_path):
    model, tokenizer = load(thinkers / "plain")
    plain = generated(model, tokenizer)
    (tuned := shaken(model, lora())).save_pretrained(tmp_path / "adapter")
    battery = write_rows(tmp_path / "b", QUESTIONS)
    run = api.run(tmp_path / "adapter", battery=battery, max_tokens=8, out=tmp_path, **vllm)
    assert replies(run) == generated(tuned, tokenizer) != plain
    assert not [one for one in psutil.Process(os.getpid()).children(recursive=True) if "serve" in one.cmdline()]
