import json
import shutil
import signal
import sys
from contextlib import closing

import httpx
import psutil
import pytest
from support.commands import (
    as_json,
    devicemark,
    finish,
    journal_length,
    read_rows,
    recompute,
    refusal,
    start,
    wait_for,
    write_rows,
)
from support.generating import token_requests
from support.gguf_writer import write_ggufs
from support.hub_stand_in import REPO
from support.reciter import BOS, TEMPLATE, write_reciter
from support.servers import real_server
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api
from devicemark.core.events import Finished, Generated
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.runtimes import open_local
from devicemark.support import machine
from devicemark.support.files import file_hash
from devicemark.support.reporter import Reporter


def servers_of(gguf):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if {"--port", str(gguf)} <= set(process.info["cmdline"] or ())
    ]


@pytest.fixture
def gguf(thinker_ggufs, tmp_path):
    """A copy, so that its servers can be told from those of other tests."""
    return shutil.copy(thinker_ggufs / "plain.gguf", tmp_path)


@pytest.fixture
def smol_gguf(smol_q8, tmp_path):
    (link := tmp_path / "smol.gguf").hardlink_to(smol_q8)
    return link


def test_a_real_model_as_q8_0(smol_gguf, tmp_path):
    battery = write_rows(tmp_path / "b", [BATTERY[1] | {"prompt": "What is the capital of France?"}])
    run = api.run(smol_gguf, battery=battery, max_tokens=30, out=tmp_path)
    assert run.items[0]["answer"].startswith("The capital of France is Paris.")
    assert (run.setup["quantization"], run.setup["model_sha256"]) == ("Q8_0", file_hash(smol_gguf))
    assert run.path.name == "smol__gguf__Q8_0__b__max30"
    assert "AGREE" in recompute(run.path)
    assert not servers_of(smol_gguf)


def test_progress_is_told_during_a_reply_and_no_token_twice(smol_gguf):
    with closing(open_local(ModelOptions(str(smol_gguf)), RuntimeOptions(), Reporter())) as backend:
        prompt = backend.encode("Once upon a time")
        events = list(backend.generate(token_requests([prompt] * 5, 60)))
        assert sum(event.tokens for event in events if isinstance(event, Generated)) == 300
        assert [len(event.reply.token_ids) for event in events if isinstance(event, Finished)] == [60] * 5
        with closing(backend.generate(token_requests([prompt], 4096))) as events:
            assert next(event.tokens for event in events if event.tokens) < 4096


@pytest.mark.parametrize("style", ["plain", "special", "opened"])
def test_thoughts_are_split_as_on_transformers(style, thinker_ggufs, tiny_run, tmp_path):
    devicemark(*tiny_run, "--model", thinker_ggufs / f"{style}.gguf", "--thinking", "both")
    assert_follows_script(api.load(tmp_path / "run"), thinking=False)
    assert_follows_script(api.load(tmp_path / "run__thinking"), thinking=True)
    assert "127.0.0.1" not in json.dumps(api.load(tmp_path / "run").setup)


def test_no_server_is_left_after_an_error(gguf, tiny_run):
    assert "--max-tokens" in refusal(*tiny_run, "--model", gguf, "--max-tokens", 4096)
    assert not servers_of(gguf)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGKILL", -9), ("the server", 3)])
def test_no_server_is_left_after_a_kill_and_the_run_carries_on(name, code, gguf, tmp_path):
    battery = write_rows(tmp_path / "b", [BATTERY[2] | {"key": key} for key in range(150)])
    words = ["run", "--model", gguf, "--thinking", "on", "--battery", battery, "--max-tokens", CAP, "--out", tmp_path]
    process = start(*words, "--name", "run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for(lambda: journal_length(tmp_path / "run") or process.poll() is not None)
    process.send_signal(signal.SIGSTOP)
    servers = servers_of(gguf)
    assert servers
    if name == "the server":
        next(server for server in servers if not server.children()).kill()
    else:
        process.send_signal(getattr(signal, name))
    process.send_signal(signal.SIGCONT)
    finish(process, code)
    wait_for(lambda: not servers_of(gguf), 30)
    devicemark(*words, "--name", "run")
    assert_follows_script(api.load(tmp_path / "run"), thinking=True)


def test_a_torn_file_is_refused(gguf, tiny_run, tmp_path):
    for size, cause in ((60_000, "could not load"), (100, "not a whole GGUF")):
        with open(gguf, "r+b") as file:
            file.truncate(size)
        assert cause in refusal(*tiny_run, "--model", gguf)
    assert not servers_of(gguf)


def test_speed_and_inspect_read_a_gguf(gguf):
    assert as_json("inspect", "--model", gguf)["mode"] == "switchable"
    measured = as_json("speed", "--model", gguf, "--trials", 1)
    assert (measured["backend"], measured["quantization"]) == ("gguf", "Q8_0") and measured["peak_memory_mb"] > 0


@pytest.mark.parametrize("route", ["tokens", "chat"])
def test_speed_times_a_server_and_a_run_records_nothing_of_this_machine(route, llama_server, smol_gguf, tmp_path):
    battery = write_rows(tmp_path / "b", BATTERY[1:2])
    with real_server(llama_server, "-m", smol_gguf, "-t", 1, "-c", 1024, "-np", 1) as url:
        run = api.run("smol", server=url, route=route, battery=battery, max_tokens=8, out=tmp_path)
        words = ["speed", "--server", url, "--model", "smol", "--route", route, "--trials", 1, "--add-to", run.path]
        assert "Lower --depths" in refusal(*words, "--depths", 2000)
        measured = as_json(*words, "--reported-on", "My phone", "--depths", 200)
    assert run.setup["hardware"] == {} and "peak_memory_mb" not in run.setup and run.items[0]["prompt_tokens"] > 30
    assert (measured["device"], measured["source"], measured["peak_memory_mb"]) == ("My phone", "server", None)
    assert [one["prompt_tokens"] for one in (measured, *measured["depths"])] == pytest.approx([128, 200], abs=15)
    assert "127.0.0.1" not in json.dumps(measured) and "hardware" not in measured
    assert as_json("compare", run.path, "--within", 600)["within"]["runs"][0]["in_time"] == 1


def test_a_tag_is_fetched_from_the_hub_and_then_found_offline(hub, thinker_ggufs, tiny_run, tmp_path):
    hub.files = {"m-Q8_0.gguf": (thinker_ggufs / "plain.gguf").read_bytes(), "m-Q4_0.gguf": b"another"}
    assert "It has m-Q8_0.gguf" in finish(start(*tiny_run, "--model", f"{REPO}:Q6_K", env=hub.environment), 2)
    words = [*tiny_run, "--model", f"{REPO}:q8_0", "--thinking", "on"]
    finish(start(*words, env=hub.environment))
    run = api.load(tmp_path / "run")
    assert_follows_script(run, thinking=True)
    assert (run.config.model, run.setup["revision"], run.setup["quantization"]) == (REPO, hub.sha, "Q8_0")
    assert "already in" in finish(start(*words, env=hub.environment | {"HF_HUB_OFFLINE": "1"}))


STRAY = b"a\xe2 c\x80\xf0\x9f-\\boxed{5}"


@pytest.fixture(scope="module")
def reciters(built_once, llama_server):
    """Both tokenizers call for a BOS, and only one template writes it."""

    def fill(out):
        templates = {"bare": TEMPLATE, "written": BOS + TEMPLATE}
        write_ggufs({write_reciter(out / name, STRAY, one): out / f"{name}.gguf" for name, one in templates.items()})

    return built_once("reciters", fill)


@pytest.fixture
def sums(tmp_path):
    battery = write_rows(tmp_path / "sums", [BATTERY[3] | {"key": key} for key in "ab"])
    return {"battery": battery, "max_tokens": CAP, "out": tmp_path}


@pytest.fixture
def prompts_sent(monkeypatch):
    sent, stream = [], httpx.Client.stream

    def watched(client, method, url, content, **options):
        if url.endswith("/completion") and json.loads(content)["n_predict"] == CAP:
            sent.append(json.loads(content)["prompt"])
        return stream(client, method, url, content=content, **options)

    monkeypatch.setattr(httpx.Client, "stream", watched)
    return sent


def test_a_reply_with_stray_bytes_is_scored_as_on_transformers(reciters, sums):
    runs = [api.run(reciters / name, **sums) for name in ("bare", "bare.gguf")]
    # llama.cpp adds a BOS token.
    assert [row | {"prompt_tokens": row["prompt_tokens"] + 1} for row in runs[0].items] == runs[1].items
    assert (runs[1].items[0]["answer"], runs[1].items[0]["correct"]) == (STRAY.decode(errors="replace"), True)
    assert [read_rows(run.path / "journal.jsonl")[0]["token_ids"][:-1] for run in runs] == [list(STRAY)] * 2


@pytest.mark.parametrize("name", ["bare", "written"])
def test_a_prompt_has_one_bos_as_on_llama_servers_chat_route(name, llama_server, reciters, sums, prompts_sent):
    own = api.run(reciters / f"{name}.gguf", **sums)
    with real_server(llama_server, "-m", reciters / f"{name}.gguf", "-t", 1) as url:
        served = api.run("tiny", server=url, **sums)
        chat = {"messages": [{"role": "user", "content": BATTERY[3]["prompt"]}], "max_tokens": 1}
        usage = httpx.post(f"{url}/v1/chat/completions", json=chat, trust_env=False).json()["usage"]
    bos = json.loads((reciters / name / "config.json").read_text())["bos_token_id"]
    assert [(ids[0], ids.count(bos), len(ids)) for ids in prompts_sent] == [(bos, 1, usage["prompt_tokens"])] * 4
    assert own.setup["deviations"] == served.setup["deviations"] == []


def test_a_run_begun_without_its_bos_carries_on_without_and_says_so(reciters, sums, prompts_sent):
    run = api.run(reciters / "bare.gguf", **sums)
    with_bos = prompts_sent[-1]
    # As release 0.1.0 would have left it, halfway.
    del run.setup["chat"]["bos_added"]
    (run.path / "setup.json").write_text(json.dumps(run.setup))
    (run.path / "scores.json").unlink()
    write_rows(run.path / "journal.jsonl", read_rows(run.path / "journal.jsonl")[:1])
    for _ in range(2):
        assert "prompts that lack the model's BOS token" in api.run(reciters / "bare.gguf", **sums).setup["deviations"]
    assert prompts_sent[2:] == [with_bos[1:]]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell")
def test_speed_names_the_gpu_that_llama_server_has_unless_it_is_told_to_use_none(llama_server, gguf, tmp_path):
    listing = "Available devices:\n  CUDA0: NVIDIA L4 (22563 MiB, 22300 MiB free)\n  BLAS: MKL (0 MiB, 0 MiB free)"
    program = tmp_path / "with-a-gpu"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = --list-devices ] && echo "{listing}" && exit\n'
        f'echo "$@" >> "{tmp_path}/flags"\nexec "{llama_server}" "$@"\n'
    )
    program.chmod(0o755)
    words = ["speed", "--model", gguf, "--trials", 1, "--llama-server", program]
    assert as_json(*words)["device"] == "NVIDIA L4"
    assert "--device none" not in (tmp_path / "flags").read_text()
    on_cpu = as_json(*words, "--device", "cpu")
    assert on_cpu["device"] == machine.processor() and "--device none" in (tmp_path / "flags").read_text()
