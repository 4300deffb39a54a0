"""The real LiteRT-LM runtime, on the thinker."""

import hashlib
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from contextlib import closing

import pytest
from support.commands import as_json, devicemark, finish, journal_length, read_rows, refusal, start, write_rows
from support.generating import generated_replies, token_requests
from support.hub_stand_in import REPO
from support.journals import sampled_conversations
from support.litert import CONTEXT, THINKER, repacked
from support.thinker import BATTERY, CAP, END, SCRIPT, STYLES, assert_follows_script

import devicemark as api
from devicemark.chat.template import DUMMY_MESSAGE
from devicemark.core.events import Generated
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.runtimes import open_local
from devicemark.runtimes.litert.tokenizer import Prompts
from devicemark.support.reporter import Reporter

litert_lm = pytest.importorskip("litert_lm")


@pytest.fixture
def prefills(monkeypatch):
    """How many tokens the runtime says that it read, for each reply."""
    counts, ask = [], litert_lm.Session.get_benchmark_info

    def record(session):
        info = ask(session)
        counts.append(info.last_prefill_token_count)
        return info

    monkeypatch.setattr(litert_lm.Session, "get_benchmark_info", record)
    return counts


def backend_of(path):
    return closing(open_local(ModelOptions(str(path)), RuntimeOptions(), Reporter()))


def prompt_of(backend, message, thinking):
    return backend.encode(backend.vocabulary.template.prompt(message, {"enable_thinking": thinking}))


def with_style(name):
    return lambda metadata: setattr(metadata, "jinja_prompt_template", STYLES[name].template(name))


def test_it_thinks_and_is_recorded_and_leaves_nothing_behind(tiny_run, tmp_path, monkeypatch):
    for name in ("model", "temporary"):
        (tmp_path / name).mkdir()
    model = shutil.copy(THINKER, tmp_path / "model")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    devicemark(*tiny_run, "--model", model, "--thinking", "both")
    run = api.load(tmp_path / "run__thinking")
    assert_follows_script(api.load(tmp_path / "run"), thinking=False)
    assert_follows_script(run, thinking=True)
    recorded = [run.setup[name] for name in ("backend", "model_sha256", "dtype", "quantization")]
    assert recorded == ["litert", hashlib.sha256(THINKER.read_bytes()).hexdigest(), "float32", None]
    assert run.setup["runtime"]["bytes_on_disk"] == THINKER.stat().st_size
    assert [path.name for path in (tmp_path / "model").iterdir()] == [THINKER.name]
    assert not list((tmp_path / "temporary").glob("devicemark*"))
    devicemark("verify", run.path)


_LOADS_AND_WAITS = """
import sys
from devicemark.runtimes import ModelOptions, Reporter, RuntimeOptions, open_local
backend = open_local(ModelOptions(sys.argv[1]), RuntimeOptions(), Reporter())
backend.load()
print(flush=True)
input()
"""


def test_the_next_run_removes_a_killed_runs_copy_of_the_weights_and_not_a_living_ones(tmp_path, monkeypatch):
    def left_after_a_run():
        with backend_of(THINKER) as backend:
            backend.load()
        return [path for path in tmp_path.rglob("*") if path.is_file()]

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    command = [sys.executable, "-c", _LOADS_AND_WAITS, THINKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert any(path.stat().st_size for path in left_after_a_run() if THINKER.name in path.name)
        other.kill()
    assert left_after_a_run() == []


@pytest.mark.parametrize(("style", "sentencepiece"), [("special", False), ("special", True), ("opened", False)])
def test_other_ways_of_thinking(style, sentencepiece, tiny_run, tmp_path):
    model = repacked(tmp_path / "model.litertlm", with_style(style), sentencepiece)
    devicemark(*tiny_run, "--model", model, "--thinking", "on")
    assert_follows_script(api.load(tmp_path / "run"), thinking=True)


def test_a_budget_closes_the_thought_as_an_app_would(tiny_run, tmp_path):
    budget, closer = 12, "\n</think>\n\n"
    devicemark(*tiny_run, "--model", THINKER, "--thinking", "on", "--thinking-budget", budget)
    runs = [api.load(path.parent) for path in tmp_path.glob("*/scores.json")]
    [run] = [run for run in runs if run.setup["thinking_budget"] == budget]
    journalled = {row["key"]: row for row in read_rows(run.path / "journal.jsonl")}
    with litert_lm.Engine(str(THINKER), cache_dir=str(tmp_path), enable_benchmark=True) as engine:
        for row in run.items:
            begun = engine.detokenize(engine.tokenize(f"<think>\n{SCRIPT[row['prompt']][1]}")[:budget]) + closer
            used = budget + len(engine.tokenize(closer))
            prompt = run.setup["chat"]["rendered"].replace(DUMMY_MESSAGE, row["prompt"])
            greedy = {"apply_prompt_template": False, "sampler_config": litert_lm.SamplerConfig(top_k=1)}
            with engine.create_session(max_output_tokens=CAP - used, **greedy) as session:
                session.run_prefill([prompt + begun])
                [rest], info = session.run_decode().texts, session.get_benchmark_info()
            reply = journalled[row["key"]]
            assert (reply["reply"], reply["generated_tokens"]) == (begun + rest, used + info.last_decode_token_count)
            assert row["thought_cut"] and "token_ids" not in reply


def test_a_cut_thought_whose_text_takes_fewer_tokens_is_sound(tiny_run, tmp_path):
    devicemark(*tiny_run, "--model", THINKER, "--thinking", "on", "--thinking-budget", 12)
    # The runtime returns text, and a model may have spelt it in more tokens than the tokenizer does.
    for path in (tmp_path / "run/journal.jsonl", tmp_path / "run/items.jsonl"):
        write_rows(path, [row | {"thinking_tokens": 11} for row in read_rows(path)])
    assert api.verify(tmp_path / "run")["problems"] == []


def test_an_older_file_with_affixes_in_place_of_a_template(tiny_run, tmp_path):
    def older(metadata):
        metadata.ClearField("jinja_prompt_template")
        turns = metadata.prompt_templates
        turns.user.prefix, turns.user.suffix = f"<|im_start|>system\nalways{END}\n<|im_start|>user\n", f"{END}\n"
        turns.model.prefix, turns.model.suffix = "<|im_start|>assistant\n", f"{END}\n"

    devicemark(*tiny_run, "--model", repacked(tmp_path / "older.litertlm", older))
    run = api.load(tmp_path / "run")
    assert run.setup["thinking"] == "always"
    assert_follows_script(run, thinking=True)


@pytest.mark.parametrize("message", [BATTERY[1]["prompt"], BATTERY[2]["prompt"]])
def test_at_every_cap_the_text_the_count_and_the_end_are_exact(message):
    """The runtime holds back a last "}" or ".", and does not say why it stopped."""
    _, thought, answer = SCRIPT[message]
    with backend_of(THINKER) as backend:
        script = backend.encode(f"<think>\n{thought}\n</think>\n\n{answer}{END}" if answer else f"<think>\n{thought}")
        caps = list(range(1, CAP + 1))
        prompts = [prompt_of(backend, message, thinking=True)] * len(caps)
        replies = generated_replies(backend, prompts, caps, backend.encode(END))
        expected = [
            (backend.decode(script[:cap]).removesuffix(END), len(script[:cap]), cap < len(script)) for cap in caps
        ]
    assert [(reply.text, reply.generated_tokens, reply.capped) for reply in replies] == expected


@pytest.mark.parametrize(
    ("token", "written", "added"),
    [("<|im_start|>", "", False), ("<bos>", "{{ bos_token }}", False), ("<bos>", "", True)],
)
def test_one_start_token(token, written, added, tiny_run, tmp_path, prefills):
    def starting(metadata):
        metadata.start_token.token_str = token
        metadata.jinja_prompt_template = written + metadata.jinja_prompt_template

    devicemark(*tiny_run, "--model", repacked(tmp_path / "model.litertlm", starting, sentencepiece=token == "<bos>"))
    with backend_of(THINKER) as backend:
        lengths = [len(prompt_of(backend, row["prompt"], thinking=False)) for row in BATTERY[1:3]]
    assert sorted(prefills) == sorted(length + (token == "<bos>") for length in lengths)
    assert api.load(tmp_path / "run").setup["chat"]["bos_added"] == added


def test_a_prompt_reaches_the_runtime_as_it_was_written():
    from tokenizers import Tokenizer, decoders, models, normalizers

    # Llama 2's way, in which decoding gives a space after each special token.
    core = Tokenizer(models.BPE({"▁": 0, "a": 1, "b": 2}, []))
    core.normalizer, core.decoder = normalizers.Prepend("▁"), decoders.Replace("▁", " ")
    core.add_special_tokens(["<u>"])

    class Llama:
        def encode(self, text):
            return core.encode(text).ids

        def decode(self, ids):
            return core.decode(ids, skip_special_tokens=False)

    prompts = Prompts(Llama(), None)
    ids = prompts.encode("<u>a")
    assert Llama().decode(ids) == "<u> a"
    assert (prompts.text(ids), prompts.text([*ids, 2])) == ("<u>a", "<u>ab")


@pytest.mark.parametrize("stated", [CONTEXT, 0, 8192])
def test_a_small_context_is_refused_with_both_cures_whatever_the_file_states(stated, tiny_run, tmp_path):
    model = repacked(tmp_path / "model.litertlm", lambda metadata: setattr(metadata, "max_num_tokens", stated))
    message = refusal(*tiny_run, "--model", model, "--max-tokens", 4096)
    assert f"context is {CONTEXT} tokens" in message and "export it again" in message and "--max-tokens" in message
    assert not (tmp_path / "run").exists()


def test_the_lower_cap_fills_the_context_and_the_reply_is_capped(tmp_path):
    model = repacked(tmp_path / "model.litertlm", lambda metadata: setattr(metadata, "max_num_tokens", 64))
    battery = write_rows(tmp_path / "loop.jsonl", [BATTERY[2]])
    command = ["run", "--model", model, "--battery", battery, "--thinking", "on", "--out", tmp_path / "runs"]
    cap = int(re.search(r"--max-tokens (\d+)", refusal(*command))[1])
    refusal(*command, "--max-tokens", cap + 1)
    devicemark(*command, "--max-tokens", cap)
    [folder] = (tmp_path / "runs").glob(f"*max{cap}*")
    run = api.load(folder)
    assert [(row["capped"], row["generated_tokens"], row["correct"]) for row in run.items] == [(True, cap, False)]
    assert run.setup["max_tokens"] == cap


def test_a_reply_that_a_full_context_ends_is_no_reply(tmp_path):
    model = repacked(tmp_path / "model.litertlm", lambda metadata: setattr(metadata, "max_num_tokens", 64))
    with backend_of(model) as backend:
        prompts = [prompt_of(backend, row["prompt"], thinking=True) for row in (BATTERY[2], BATTERY[0])]
        requests = token_requests(prompts, 100, [0])
        failed, finished = (event for event in backend.generate(requests) if not isinstance(event, Generated))
    assert [failed.request, finished.request] == requests and finished.reply.text
    assert "context of 64 tokens was full" in failed.reason


def test_an_interrupted_run_carries_on(tiny_run, tmp_path, monkeypatch, prefills):
    stream = litert_lm.Session.run_decode_async

    def interrupted(session):
        for piece in stream(session):
            if prefills:
                raise KeyboardInterrupt
            yield piece

    command = [*tiny_run, "--model", THINKER, "--thinking", "on"]
    with monkeypatch.context() as patch:
        patch.setattr(litert_lm.Session, "run_decode_async", interrupted)
        devicemark(*command, code=130)
    assert journal_length(tmp_path / "run") == 1
    devicemark(*command)
    assert len(prefills) == 2
    assert_follows_script(api.load(tmp_path / "run"), thinking=True)


def test_inspect_and_speed(tiny_run, tmp_path):
    shown = as_json("inspect", "--model", THINKER.parent)
    assert (shown["mode"], shown["stop_tokens"]) == ("switchable", [END])
    devicemark(*tiny_run, "--model", THINKER)
    figures = as_json("speed", "--model", THINKER, "--trials", 1, "--add-to", tmp_path / "run")
    assert (figures["backend"], figures["decoded_tokens"]) == ("litert", 256)
    other = repacked(tmp_path / THINKER.name, with_style("opened"))
    assert "another artifact" in refusal("speed", "--model", other, "--add-to", tmp_path / "run")


def test_a_file_on_the_hub(hub, tiny_run, tmp_path):
    hub.files = {"README.md": b"", "thinker.litertlm": THINKER.read_bytes(), "thinker_npu.litertlm": b"other"}
    finish(start(*tiny_run, "--model", f"{REPO}:thinker", "--thinking", "on", env=hub.environment))
    run = api.load(tmp_path / "run")
    assert_follows_script(run, thinking=True)
    assert run.setup["revision"] == hub.sha and f"--model {REPO}:thinker" in run.setup["command"]


def without_the_end_token(metadata):
    del metadata.stop_tokens[:]
    metadata.stop_tokens.add(token_str="<|think|>")
    metadata.stop_tokens.add(token_str=f"}}{END}\n")


def with_nan(graph):
    """The weights are most of the graph's first half."""
    at = len(graph) // 16 * 4
    return graph[:at] + struct.pack("<f", float("nan")) + graph[at + 4 :]


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda path: None, "There is no file"),
        (lambda path: path.write_bytes(b""), "not a whole .litertlm"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "not a whole .litertlm"),
        (lambda path: path.write_bytes(THINKER.read_bytes()[:-9]), "not a whole .litertlm"),
        (lambda path: repacked(path, weights=lambda graph: b"\xff" * 64), "not a whole .litertlm"),
        (lambda path: repacked(path, weights=with_nan), "NaN"),
        (lambda path: repacked(path, without_the_end_token), "not among the file's stop tokens"),
    ],
)
def test_a_bad_file_is_refused(make, said, tiny_run, tmp_path):
    make(tmp_path / "bad.litertlm")
    assert said in refusal(*tiny_run, "--model", tmp_path / "bad.litertlm")
    assert journal_length(tmp_path / "run") == 0


@pytest.mark.parametrize("option", [("--dtype", "float32"), ("--batch-size", 4), ("--tokenizer", "x"), ("--plain",)])
def test_an_option_with_no_effect_is_refused(option, tiny_run):
    assert option[0] in refusal(*tiny_run, "--model", THINKER, *option)


def test_a_missing_runtime_gets_its_command(tiny_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "litert_lm", None)
    assert 'pip install ".[litert]"' in refusal(*tiny_run, "--model", THINKER)


def test_its_own_sampler_repeats_by_the_seed_and_has_no_min_p(tmp_path):
    first = sampled_conversations(tmp_path, THINKER)
    assert sampled_conversations(tmp_path, THINKER, name="again", no_reuse=True) == first
    with pytest.raises(api.DevicemarkError, match="cannot sample with --min-p"):
        sampled_conversations(tmp_path, THINKER, min_p=0.1)
