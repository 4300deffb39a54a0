import shutil
import sys
import threading

import pytest
from support.chat_stand_ins import (
    LiteRtStandIn,
    LmStudioStandIn,
    OllamaStandIn,
    OpenAiStandIn,
    SglangStandIn,
    VllmStandIn,
)
from support.commands import devicemark, journal_length, read_rows, refusal, write_rows
from support.servers import StandIn, real_server
from support.thinker import BATTERY, assert_follows_script

import devicemark as api
from devicemark.support.process import free_port


@pytest.fixture
def ask(tiny_run):
    return lambda url, *words, model="tiny": [*tiny_run, "--model", model, "--server", url, "--concurrency", 1, *words]


def assert_both_rows(tmp_path, backend, name="run"):
    for folder, thinking in ((name, False), (f"{name}__thinking", True)):
        assert_follows_script(run := api.load(tmp_path / folder), thinking)
        assert run.setup["backend"] == backend
        assert not [path for path in run.path.iterdir() if "127.0.0.1" in path.read_text()]


@pytest.mark.parametrize("style", ["plain", "opened"])
def test_llama_server_on_both_routes_whatever_its_sampling(style, llama_server, thinker_ggufs, ask, tmp_path):
    sampling = ["--temp", 5, "--repeat-penalty", 50]
    with real_server(
        llama_server, "-m", thinker_ggufs / f"{style}.gguf", "-c", 256, "-np", 1, "-t", 1, *sampling
    ) as url:
        devicemark(*ask(url, "--thinking", "both"))
        devicemark(*ask(f"{url}/v1", "--thinking", "both", "--route", "chat", "--name", "chat"))
        for route in ("tokens", "chat"):
            assert "The context is 256" in refusal(*ask(url, "--route", route, "--max-tokens", 4096, "--name", "long"))
    assert_both_rows(tmp_path, "server-tokens")
    assert_both_rows(tmp_path, "server-chat", "chat")


@pytest.mark.slow
def test_transformers_serve(thinkers, ask, tmp_path):
    with real_server(sys.executable, "-m", "transformers.cli.transformers", "serve", "--device", "cpu") as url:
        devicemark(*ask(url, "--thinking", "both", model=thinkers / "plain"))
    assert_both_rows(tmp_path, "server-chat")


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning", "thinking", None])
def test_every_form_of_thought_is_read(field, ask, tmp_path):
    with OpenAiStandIn(field) as server:
        devicemark(*ask(server.url, "--thinking", "both"))
    assert_both_rows(tmp_path, "server-chat")
    assert {(request["temperature"], request["repetition_penalty"]) for request in server.requests} == {(0, 1)}


def test_a_flaky_server_gives_the_scores_of_a_clean_one(ask, tmp_path):
    for name, failures in (
        ("clean", []),
        ("flaky", [429, 503, "drop", None, "html", "null", "broken stream", "error in the stream"]),
    ):
        with OpenAiStandIn(failures=failures) as server:
            devicemark(*ask(server.url, "--thinking", "on", "--name", name, "--no-reuse"))
        assert server.failures == []
    assert (tmp_path / "flaky/scores.json").read_bytes() == (tmp_path / "clean/scores.json").read_bytes()


def test_a_restart_is_waited_for(ask, tmp_path):
    class Restarting(OpenAiStandIn):
        restarts = 0

        def respond(self, *request):
            if (response := super().respond(*request)) is None:
                self.__exit__()
                self.restarts += 1
                threading.Timer(1, self.__enter__).start()
            return response

    with Restarting(failures=[None, "drop"]) as server:
        devicemark(*ask(server.url, "--thinking", "on"))
    assert server.restarts == 1
    assert_follows_script(api.load(tmp_path / "run"), thinking=True)


def test_a_server_that_stays_down_leaves_the_run_resumable(ask, tmp_path, monkeypatch):
    monkeypatch.setenv("DEVICEMARK_RETRY_SECONDS", "0.5")
    with OpenAiStandIn(failures=[None, *[503] * 99]) as server:
        assert "nothing was scored as wrong" in devicemark(*ask(server.url, "--thinking", "on"), code=3).stderr
        assert journal_length(tmp_path / "run") == 1 and not (tmp_path / "run/scores.json").exists()
        server.failures.clear()
        devicemark(*ask(server.url, "--thinking", "on"))
    assert_follows_script(api.load(tmp_path / "run"), thinking=True)


def test_a_switch_with_no_effect_is_refused(ask, thinkers):
    with OpenAiStandIn(obeys_switch=False) as server:
        assert "ignores the switch" in refusal(*ask(server.url, "--thinking", "on"))
        assert "has no effect" in refusal(*ask(server.url, "--tokenizer", thinkers / "plain"))


def test_the_key_comes_from_the_environment_and_stays_out_of_the_folder(ask, tmp_path, monkeypatch):
    with OpenAiStandIn(key="made-up-for-a-test") as server:
        assert "DEVICEMARK_API_KEY" in refusal(*ask(server.url))
        monkeypatch.setenv("DEVICEMARK_API_KEY", server.key)
        devicemark(*ask(server.url))
    assert not [path for path in (tmp_path / "run").iterdir() if server.key in path.read_text()]


def test_no_other_credential_is_sent(ask, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login carol password made-up")
    for name, value in {"OPENAI_API_KEY": "made-up", "LLAMA_API_KEY": "made-up", "NETRC": tmp_path / "netrc"}.items():
        monkeypatch.setenv(name, str(value))
    sent = set()

    class Watching(OpenAiStandIn):
        def respond(self, method, path, body, headers):
            sent.add(headers.get("Authorization"))
            return super().respond(method, path, body, headers)

    with Watching() as server:
        devicemark(*ask(server.url))
    assert sent == {None}


def test_a_redirect_is_named_and_not_followed(ask, monkeypatch):
    monkeypatch.setenv("DEVICEMARK_API_KEY", "made-up")
    with OpenAiStandIn() as elsewhere:

        class Redirecting(StandIn):
            def respond(self, method, path, body, headers):
                return 307, b"", {"Location": elsewhere.url + path}

        with Redirecting() as server:
            assert f"a redirect to {elsewhere.url}" in refusal(*ask(server.url))
    assert elsewhere.requests == []


def test_no_message_shows_a_key_or_a_password(ask, monkeypatch):
    class Echoing(StandIn):
        def respond(self, method, path, body, headers):
            return 401, {"error": f"{headers['Authorization']} is wrong"}

    monkeypatch.setenv("DEVICEMARK_RETRY_SECONDS", "0")
    monkeypatch.setenv("DEVICEMARK_API_KEY", 'hunter"2')
    absent = f"127.0.0.1:{free_port()}"
    with Echoing() as server:
        for url in (server.url, f"carol:hunter2@{absent}", f"carol:hunter2/@{absent}", f"{absent}/v1?key=hunter2"):
            assert "hunter" not in refusal(*ask(url))


def test_no_server_at_the_address_is_refused(ask, monkeypatch):
    monkeypatch.setenv("DEVICEMARK_RETRY_SECONDS", "0.1")
    assert "No server answers" in refusal(*ask(f"http://127.0.0.1:{free_port()}"))


def test_ollama_is_spoken_to_in_its_own_api(ask, tmp_path):
    with OllamaStandIn() as server:
        devicemark(*ask(f"{server.url}/v1", "--thinking", "both"))
    assert_both_rows(tmp_path, "server-chat")
    assert all(one["options"]["repeat_penalty"] == 1 and one["options"]["num_ctx"] >= 4096 for one in server.requests)


def test_vllm_gets_token_ids(thinkers, ask, tmp_path):
    with VllmStandIn(thinkers / "special") as server:
        devicemark(*ask(server.url, "--thinking", "both"))
    assert_both_rows(tmp_path, "server-tokens")
    assert all(len(row["token_ids"]) == row["generated_tokens"] for row in read_rows(tmp_path / "run/journal.jsonl"))


@pytest.mark.parametrize("kind", [LiteRtStandIn, SglangStandIn])
def test_a_capped_thought_is_known_for_one_where_the_server_would_say_stop(kind, ask, tmp_path):
    with kind() as server:
        devicemark(*ask(server.url, "--thinking", "both"))
    assert_both_rows(tmp_path, "server-chat")


def test_lm_studios_context_is_read_once_it_has_loaded_the_model(ask):
    with LmStudioStandIn() as server:
        assert "The context is 4,096" in refusal(*ask(server.url, "--max-tokens", 4096))


def test_a_router_is_asked_for_its_models_own_context(llama_server, thinker_ggufs, ask, tmp_path):
    (tmp_path / "models").mkdir()
    shutil.copy(thinker_ggufs / "plain.gguf", tmp_path / "models/tiny.gguf")
    with real_server(llama_server, "--models-dir", tmp_path / "models", "-c", 256, "-np", 1, "-t", 1) as url:
        assert "The context is 256" in refusal(*ask(url, "--max-tokens", 4096))
        devicemark(*ask(url, "--thinking", "both", "--route", "tokens"))
    assert_both_rows(tmp_path, "server-tokens")


@pytest.mark.parametrize("route", ["tokens", "chat"])
def test_slots_that_share_a_context_are_not_overfilled(route, llama_server, thinker_ggufs, ask, tmp_path):
    battery = write_rows(tmp_path / "b", [BATTERY[2] | {"key": key} for key in range(8)])
    # With no -np there are four slots, and each claims the whole context.
    with real_server(llama_server, "-m", thinker_ggufs / "plain.gguf", "-c", 256, "-t", 1) as url:
        words = ask(url, "--thinking", "on", "--battery", battery, "--concurrency", 4, "--route", route)
        assert "share one context" in devicemark(*words, "--max-tokens", 150).stderr
    assert [(row["capped"], row["generated_tokens"]) for row in api.load(tmp_path / "run").items] == [(True, 150)] * 8
