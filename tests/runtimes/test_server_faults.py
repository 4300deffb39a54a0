"""A server's fault is never scored, and one item never blocks the others."""

import json
import threading
import time

import pytest
from support.chat_stand_ins import OllamaStandIn, OpenAiStandIn, SglangStandIn, VllmStandIn
from support.commands import devicemark, journal_length, read_rows, refusal, wait_for, write_rows
from support.thinker import BATTERY, CAP, assert_follows_script

import devicemark as api
from devicemark.core.events import Generated
from devicemark.core.messages import conversation
from devicemark.core.request import Decoding, Request
from devicemark.core.spec import RunSpec
from devicemark.runtimes import open_runtime
from devicemark.support.data import json_hash
from devicemark.support.reporter import Reporter

SKY, LOOP = BATTERY[1]["prompt"], BATTERY[2]["prompt"]
RIGHT = {"content": "\\boxed{B}"}


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setenv("DEVICEMARK_RETRY_SECONDS", "0.1")


@pytest.fixture
def ask(tiny_run):
    return lambda server, *words: [*tiny_run, "--model", "tiny", "--server", server.url, "--concurrency", 1, *words]


@pytest.fixture
def many(tmp_path):
    return write_rows(tmp_path / "many", [BATTERY[1] | {"key": key} for key in range(20)])


def keys_done(folder):
    return [row["key"] for row in read_rows(folder / "journal.jsonl")]


NO_REPLY = {
    "refused": (400, "not this one"),
    "an error each time": (500, "not this one"),
    "past the cap": ((RIGHT, "stop", 9000), "ignored the cap"),
    "short of the cap": ((RIGHT, "length", 40), "context is too small"),
    "short, with no count": ((RIGHT, "length", None), "context is too small"),
    "past the cap, with no count": (({"content": "so " * 99 + "\\boxed{B}"}, "stop", None), "ignored the cap"),
    "no text": (({"content": ""}, "stop", 30), "returned no text"),
    "no text at the cap": (({"content": None}, "length", CAP), "returned no text"),
    "filtered": ((RIGHT, "content_filter", 5), "content_filter"),
    "10 MB": (({"content": "x" * 10**7}, "stop", 5), "a folder's row"),
    "more text than tokens": (({"content": "x" * 4400}, "stop", 3), "3 tokens can spell"),
    "half a token": ((RIGHT, "stop", 7.5), "usage.completion_tokens"),
    "a negative count": ((RIGHT, "stop", -7), "usage.completion_tokens"),
}


@pytest.mark.parametrize(("odd", "cause"), NO_REPLY.values(), ids=NO_REPLY)
@pytest.mark.slow
def test_an_item_with_no_true_reply_is_named_after_the_rest_of_both_rows(odd, cause, ask, tmp_path):
    with OpenAiStandIn(odd={SKY: odd}) as server:
        said = devicemark(*ask(server, "--thinking", "both"), code=3).stderr
        assert said.count("mmlu_pro sky: ") == 2 and cause in said
        for folder in (tmp_path / "run", tmp_path / "run__thinking"):
            assert keys_done(folder) == ["loop"] and not (folder / "scores.json").exists()
            assert not [path for path in folder.iterdir() if "carol" in path.read_text()]
        server.odd.clear()
        devicemark(*ask(server, "--thinking", "both"))
    assert_follows_script(api.load(tmp_path / "run__thinking"), thinking=True)


@pytest.mark.parametrize(
    ("how", "count", "tokens", "capped"),
    [("length", CAP - 1, CAP - 1, True), ("stop", CAP, CAP, True), ("stop", 7.0, 7, False), ("stop", "7", 7, False)],
)
@pytest.mark.parametrize("streams", [True, False])
def test_a_count_is_read_for_what_it_means(how, count, tokens, capped, streams, ask, tmp_path):
    with OpenAiStandIn(odd={SKY: ({"content": "So\u2028\x85\\boxed{B}"}, how, count)}) as server:
        server.streams = streams
        devicemark(*ask(server))
    row = api.load(tmp_path / "run").items[0]
    assert (repr(row["generated_tokens"]), row["capped"], row["correct"]) == (repr(tokens), capped, True)
    assert row["answer"] == "So\u2028\x85\\boxed{B}"
    devicemark("verify", tmp_path / "run")


def test_with_no_counts_a_lower_cap_shows_that_the_cap_ended_a_reply(ask, tmp_path):
    with OpenAiStandIn() as server:
        server.counts = False
        devicemark(*ask(server, "--thinking", "on"))
    assert_follows_script(api.load(tmp_path / "run"), thinking=True)


@pytest.mark.parametrize(("kept", "code"), [(CAP - 1, 0), (CAP - 9, 3)])
def test_the_token_route_passes_the_same_check(kept, code, thinkers, ask, tmp_path):
    with VllmStandIn(thinkers / "plain", lambda ids, how: (ids[:kept], how)) as server:
        said = devicemark(*ask(server, "--thinking", "on"), code=code).stderr
    assert ("mmlu_pro loop: it was cut" in said) == bool(code)
    assert [row["capped"] for row in read_rows(tmp_path / "run/journal.jsonl")] == ([False] if code else [False, True])


@pytest.mark.parametrize("counts", [True, False])
def test_a_server_that_ignores_the_cap_is_refused_beforehand(counts, ask, tmp_path):
    with OpenAiStandIn(odd={SKY: ({"content": "so " * 9000}, "stop", 9000)}) as server:
        server.cap_field, server.counts = "n_predict", counts
        assert "ignores the cap" in refusal(*ask(server, "--thinking-mode", "none"))
    assert not (tmp_path / "run").exists()


def test_a_field_is_given_up_only_before_the_run(ask):
    class Strict(OpenAiStandIn):
        def respond(self, method, path, body, headers):
            if b'"max_tokens"' in body:
                return 400, {"error": {"message": "'max_tokens' is unknown here. Use 'max_completion_tokens'."}}
            if SKY.encode() in body:
                return 400, {"error": {"message": "This prompt is refused, whatever the repetition_penalty."}}
            return super().respond(method, path, body, headers)

    with Strict() as server:
        server.cap_field = "max_completion_tokens"
        devicemark(*ask(server), code=3)
    assert (1, CAP) in {(one["repetition_penalty"], one["max_completion_tokens"]) for one in server.requests}


@pytest.mark.parametrize("error", [None, "prediction aborted, token repeat limit reached"])
def test_a_loop_that_ollama_cuts_off_is_scored_as_it_stands(error, ask, tmp_path):
    with OllamaStandIn(odd={SKY: ({"content": "\\boxed{B}" + " la" * 40}, "stop", 42)}) as server:
        server.loop_error = error
        devicemark(*ask(server))
    row = api.load(tmp_path / "run").items[0]
    assert (row["answer"], row["correct"], row["capped"]) == ("\\boxed{B}" + " la" * 31, True, False)
    assert [row.get("ended_by_runtime") for row in read_rows(tmp_path / "run/journal.jsonl")] == [True, None]


def test_ollamas_broken_stream_is_not_taken_for_a_loop_nor_its_words_for_a_name(ask, tmp_path):
    with OllamaStandIn(failures=["broken stream"]) as server:
        server.quantization = "/home/carol/x.gguf"
        devicemark(*ask(server, "--thinking", "on"))
        server.shows += 1
        assert "already in" in devicemark(*ask(server, "--thinking", "on")).stderr
    assert_follows_script(run := api.load(tmp_path / "run"), thinking=True)
    assert not server.failures and "carol" not in json.dumps(run.setup)


def test_two_models_never_share_a_run_but_one_model_may_change_its_port(ask, many, tmp_path):
    class Swapped(OpenAiStandIn):
        def completion(self, request, *reply):
            if sum(one["max_tokens"] == CAP for one in self.requests) > 10:
                self.model = "/home/carol/another"
            return super().completion(request, *reply)

    with Swapped() as server:
        assert "model changed" in devicemark(*ask(server, "--battery", many), code=3).stderr
        assert "a different run" in refusal(*ask(server, "--battery", many))
        assert journal_length(tmp_path / "run") == 10
        with OpenAiStandIn() as elsewhere:
            devicemark(*ask(elsewhere, "--battery", many))
    assert api.load(tmp_path / "run").setup["resumed_items"] == 10
    assert not [path for path in (tmp_path / "run").iterdir() if "carol" in path.read_text()]


def test_other_weights_under_the_same_name_are_seen_after_a_restart(ask, tmp_path):
    class Restarted(SglangStandIn):
        def pages(self):
            pages = super().pages()
            pages["/v1/models"]["data"][0]["root"] = "first" if self.failures else "second"
            return pages

        def recite(self, prompt, thinks, cap):
            # A reply that is read only after the restart is rightly not kept.
            if self.failures == ["drop"] and cap == CAP:
                wait_for(lambda: journal_length(tmp_path / "run"))
            return super().recite(prompt, thinks, cap)

    with Restarted(failures=[None, "drop"]) as server:
        assert "from 'first' to 'second'" in devicemark(*ask(server), code=3).stderr
    assert keys_done(tmp_path / "run") == ["sky"]


def test_a_run_that_was_known_by_its_url_carries_on_there(ask, tmp_path):
    with OpenAiStandIn(odd={LOOP: 400}) as server:
        devicemark(*ask(server), code=3)
        setup = json.loads((tmp_path / "run/setup.json").read_text())
        setup["identity"]["model_sha256"] = setup["model_sha256"] = json_hash([server.url, "tiny", None])
        (tmp_path / "run/setup.json").write_text(json.dumps(setup))
        write_rows(tmp_path / "run/journal.jsonl", [read_rows(tmp_path / "run/journal.jsonl")[0] | {"extra": 1}])
        server.odd.clear()
        devicemark(*ask(server))
    assert_follows_script(run := api.load(tmp_path / "run"), thinking=False)
    assert run.setup["resumed_items"] == 1


class GoesDown(OpenAiStandIn):
    """The item `SKY` brings it down: from then on it takes `delay` to answer anything with `status`."""

    is_down, status, delay, refused = False, 503, 0, 0

    def respond(self, method, path, body, headers):
        self.is_down |= SKY.encode() in body and json.loads(body)["max_tokens"] == CAP
        if not self.is_down:
            return super().respond(method, path, body, headers)
        self.refused += 1
        time.sleep(self.delay)
        return self.status, {"error": "the engine is dead"}


@pytest.mark.parametrize("status", [503, 404])
def test_a_server_that_is_down_is_not_asked_each_item(status, ask, many):
    with GoesDown() as server:
        server.status = status
        assert "the engine is dead" in devicemark(*ask(server, "--battery", many), code=3).stderr
    assert server.refused <= 3


def test_the_time_that_a_failure_takes_counts_against_the_patience(ask, monkeypatch):
    monkeypatch.setenv("DEVICEMARK_RETRY_SECONDS", "0.7")
    with GoesDown() as server:
        server.delay = 0.6
        devicemark(*ask(server), code=3)
    # Two tries and a ping. By the pauses alone there would be time for a third try.
    assert server.refused == 3


def test_an_item_that_brings_the_server_down_is_asked_last_next_time(ask, tmp_path):
    for done in (0, 1):
        with GoesDown() as server:
            assert "mmlu_pro sky" in devicemark(*ask(server), code=3).stderr
        assert journal_length(tmp_path / "run") == done


@pytest.mark.parametrize(("hangs", "done", "words"), [([SKY], 1, "sky: the server sent"), ([SKY, LOOP], 0, "Restart")])
@pytest.mark.slow
def test_silence_is_told_of_and_then_given_up(hangs, done, words, ask, tmp_path, monkeypatch):
    released = threading.Event()

    class Hanging(OpenAiStandIn):
        def recite(self, prompt, thinks, cap):
            if prompt in hangs and cap == CAP:
                released.wait()
            return super().recite(prompt, thinks, cap)

    monkeypatch.setenv("DEVICEMARK_SILENCE_SECONDS", "1.9")
    with Hanging() as server:
        said = devicemark(*ask(server), code=3).stderr
        released.set()
    assert "It is given 2" in said and words in said and journal_length(tmp_path / "run") == done


def test_half_a_surrogate_pair_in_a_prompt_is_sent_as_to_a_tokenizer(ask, tmp_path):
    battery = write_rows(tmp_path / "b", [BATTERY[1] | {"prompt": "Which? \ud83d"}])
    with OpenAiStandIn(odd={"Which? \ufffd": (RIGHT, "stop", 5)}) as server:
        devicemark(*ask(server, "--battery", battery))
    assert api.load(tmp_path / "run").items[0]["correct"]


@pytest.mark.parametrize("route", ["chat", "tokens", "local"])
def test_each_request_has_its_own_cap_and_tokens_are_told_as_they_come(route, thinkers):
    requests = [Request(("mmlu_pro", str(cap)), conversation(LOOP), Decoding(cap, thinking=True)) for cap in (30, 12)]
    with OpenAiStandIn() if route == "chat" else VllmStandIn(thinkers / "plain") as server:
        model, url = (str(thinkers / "plain"), None) if route == "local" else ("tiny", server.url)
        runtime = open_runtime(RunSpec.from_json({"model": model, "server": url}), Reporter())
        runtime.configure(True, None)
        events = list(runtime.generate(requests))
        runtime.close()
    told = [event.tokens for event in events if isinstance(event, Generated)]
    counts = {one.request.max_tokens: one.reply.generated_tokens for one in events if not isinstance(one, Generated)}
    assert counts == {30: 30, 12: 12}
    assert sum(told) == 42 and len(list(filter(None, told))) > len(requests)
