"""A server is waited for, and a probe that fails is never taken for an absent page or feature."""

import threading

import pytest
from support.chat_stand_ins import LmStudioStandIn, OllamaStandIn, OpenAiStandIn, SglangStandIn
from support.commands import devicemark, finish, refusal, start
from support.servers import StandIn
from support.thinker import assert_follows_script

import devicemark as api
from devicemark.chat.families import PROBE_QUESTION

FAILURES = {
    "accepted and closed": None,
    "loading": (503, {"error": {"code": 503, "message": "Loading model"}}),
    "a bad gateway": (502, b"<html>Bad gateway</html>"),
    "half a page": (200, b'{"data": [{"id'),
}
# Each kind of server, and a page without which its context is not known.
PAGES = [(SglangStandIn, "/v1/models"), (LmStudioStandIn, "/api/v0/models"), (OllamaStandIn, "/api/tags")]


@pytest.fixture
def ask(tiny_run):
    return lambda server, *words: [*tiny_run, "--model", "tiny", "--server", server.url, *words]


def failing(kind, failure, times, page=None):
    class Failing(kind):
        left = times

        def respond(self, method, path, body, headers):
            if self.left and page in (None, path):
                self.left -= 1
                return failure
            return super().respond(method, path, body, headers)

    return Failing()


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
@pytest.mark.parametrize(("kind", "page"), PAGES)
@pytest.mark.slow
def test_a_page_that_keeps_failing_stops_the_run_and_one_that_recovers_is_read(kind, page, failure, ask, monkeypatch):
    monkeypatch.setenv("DEVICEMARK_RETRY_SECONDS", "0.01")
    with failing(kind, failure, 3, page) as server:
        assert f"keeps failing on {page}" in devicemark(*ask(server), code=3).stderr
        assert "The context is" in refusal(*ask(server, "--max-tokens", 40_000))


@pytest.mark.parametrize("answer", [(404, {}), (200, b"<html>Starting</html>")])
def test_a_proxy_that_answers_for_a_starting_server_is_not_believed(answer, ask):
    with failing(SglangStandIn, answer, 4) as server:
        assert "The context is 8,192" in refusal(*ask(server, "--max-tokens", 40_000))


@pytest.mark.parametrize("answer", [{"error": "Unexpected endpoint or method. (GET /props)"}, b"<html>Chat</html>"])
def test_a_server_that_answers_200_to_any_path_lacks_those_pages(answer, ask, tmp_path):
    class AnyPath(OpenAiStandIn):
        def respond(self, *request):
            response = super().respond(*request)
            return (200, answer) if response[0] == 404 else response

    with AnyPath() as server:
        devicemark(*ask(server))
    assert_follows_script(api.load(tmp_path / "run"), thinking=False)


def test_a_closed_port_is_waited_for(ask):
    server = SglangStandIn()
    threading.Timer(0.5, server.__enter__).start()
    said = refusal(*ask(server, "--max-tokens", 40_000))
    server.__exit__()
    assert "The context is 8,192" in said


def test_a_probe_whose_text_was_lost_is_not_taken_for_a_model_that_cannot_think(ask, tmp_path):
    class Losing(OpenAiStandIn):
        has_lost = False

        def recite(self, prompt, thinks, cap):
            if prompt == PROBE_QUESTION and thinks and not self.has_lost:
                self.has_lost = True
                return {"content": None}, "stop", 20
            return super().recite(prompt, thinks, cap)

    with Losing() as server:
        devicemark(*ask(server))
    assert server.has_lost and api.load(tmp_path / "run").setup["chat"]["mode"] == "switchable"


def test_a_hub_that_fails_is_not_taken_for_a_vllm_with_no_tokenizer(ask, hub):
    class Vllm(OpenAiStandIn):
        def pages(self):
            return {"/v1/models": {"data": [{"id": "tiny", "owned_by": "vllm", "root": "owner/model"}]}}

    with Vllm() as server, failing(StandIn, (500, {}), 99) as down:
        said = finish(start(*ask(server), env=hub.environment | {"HF_ENDPOINT": down.url}), code=3)
    assert "--route chat" in said and not server.requests
