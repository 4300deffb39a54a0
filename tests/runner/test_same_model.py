"""A stored reply is used only where the server shows that it would write it again."""

import json
import random
import shutil

import gguf
import pytest
from support.chat_stand_ins import OllamaStandIn, OpenAiStandIn, VllmStandIn, is_item
from support.commands import devicemark, journal_length, read_rows, refusal, write_rows
from support.servers import real_server
from support.thinker import BATTERY, CAP

import devicemark as api
from devicemark.chat.families import PROBE_QUESTION
from devicemark.support.process import free_port

ITEMS = 12


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setenv("DEVICEMARK_RETRY_SECONDS", "0.1")


@pytest.fixture
def ask(tmp_path):
    rows = [BATTERY[1] | {"key": key, "prompt": f"Question {key}"} for key in range(ITEMS)]
    common = ["run", "--battery", write_rows(tmp_path / "b.jsonl", rows), "--max-tokens", CAP, "--model", "tiny"]
    return lambda server, *words: [*common, "--out", tmp_path / "runs", "--server", server.url, *words]


def serving(kind=OpenAiStandIn):
    class Weights(kind):
        """`letters` has each item's answer. `on_item` is called with the number of items asked so far."""

        letters, asked, on_item = "B" * ITEMS, 0, staticmethod(lambda asked: None)

        def recite(self, prompt, thinks, cap):
            if cap == 1 or prompt == PROBE_QUESTION:
                return super().recite(prompt, thinks, cap)
            if is_item(prompt, cap):
                self.asked += 1
                self.on_item(self.asked)
            return self.reply(int(prompt.split()[1]))

        def reply(self, key):
            return {"content": f"\\boxed{{{self.letters[key]}}}"}, "stop", 5

    return Weights()


def folders(tmp_path):
    """The one with the plain name comes first."""
    return sorted((tmp_path / "runs").iterdir())


def answers(folder):
    rows = sorted(read_rows(folder / "journal.jsonl"), key=lambda row: int(row["key"]))
    return "".join(row["reply"][-2] for row in rows)


@pytest.mark.parametrize("kind", [OpenAiStandIn, OllamaStandIn])
@pytest.mark.parametrize("letters", ["A" * ITEMS, "BBBBBABBBBBB"])
def test_new_weights_take_a_finished_runs_name_and_the_old_run_is_kept(kind, letters, ask, tmp_path):
    with serving(kind) as server:
        devicemark(*ask(server))
        assert "already in" in devicemark(*ask(server)).stderr and server.asked == ITEMS
        server.letters = letters
        assert "held a run of other weights" in devicemark(*ask(server)).stderr
    assert [answers(folder) for folder in folders(tmp_path)] == [letters, "B" * ITEMS]
    devicemark("verify", *folders(tmp_path))


def test_a_named_folder_of_other_weights_is_refused_and_left_as_it_is(ask, tmp_path):
    with serving() as server:
        devicemark(*ask(server, "--name", "mine"))
        before = {path: path.read_bytes() for path in (tmp_path / "runs/mine").iterdir()}
        server.letters = "A" * ITEMS
        assert "other weights" in refusal(*ask(server, "--name", "mine"))
    assert before == {path: path.read_bytes() for path in (tmp_path / "runs/mine").iterdir()}


@pytest.mark.parametrize("done", [1, 6])
@pytest.mark.parametrize("letter", "AB")
def test_a_half_finished_run_goes_on_only_under_the_same_weights(done, letter, ask, tmp_path):
    with serving() as server:
        server.failures = [None] * done + [400] * (ITEMS - done)
        devicemark(*ask(server, "--concurrency", 1), code=3)
        server.letters = letter * ITEMS
        devicemark(*ask(server))
    expected = ["B" * ITEMS] if letter == "B" else ["A" * ITEMS, "B" * done]
    assert [answers(folder) for folder in folders(tmp_path)] == expected


@pytest.mark.parametrize("concurrency", [1, 4])
def test_after_a_restart_with_other_weights_none_of_their_replies_is_kept(concurrency, ask, tmp_path):
    with serving() as server:
        server.failures = [None] * 5 + ["drop"]
        server.on_item = lambda asked: asked == 7 and setattr(server, "letters", "A" * ITEMS)
        assert "model changed" in devicemark(*ask(server, "--concurrency", concurrency), code=3).stderr
        assert journal_length(folders(tmp_path)[0]) < ITEMS
        server.letters = "B" * ITEMS
        devicemark(*ask(server))
    assert [answers(folder) for folder in folders(tmp_path)] == ["B" * ITEMS]


@pytest.mark.parametrize("letter", "AB")
def test_replies_that_may_be_two_models_are_never_scored(letter, ask, tmp_path, monkeypatch):
    monkeypatch.setattr("devicemark.runner.same_model.RUN_SAMPLE", 4)
    with serving() as server:
        server.on_item = lambda asked: asked == ITEMS and setattr(server, "letters", "A" * ITEMS)
        assert "may be two models'" in devicemark(*ask(server, "--concurrency", 1), code=3).stderr
        server.letters = letter * ITEMS
        devicemark(*ask(server))
    new, old = folders(tmp_path)
    assert answers(new) == letter * ITEMS and journal_length(old) == ITEMS and not (old / "scores.json").exists()


def test_a_server_that_does_not_repeat_itself_is_believed_until_its_weights_change(ask, tmp_path):
    rng = random.Random(0)

    def reply(key):
        words = [server.letters[key] if rng.random() > 0.03 else "tie" for _ in range(30)]
        return {"content": " ".join(words)}, "stop", 30

    with serving() as server:
        server.reply = reply
        devicemark(*ask(server, "--concurrency", 1))
        assert api.load(folders(tmp_path)[0]).setup["repeatability"] == "rough"
        assert all("already in" in devicemark(*ask(server, "--concurrency", 1)).stderr for _ in range(3))
        server.letters = "A" * ITEMS
        assert "other weights" in devicemark(*ask(server)).stderr


def test_where_openings_show_nothing_whole_replies_are_compared(ask, tmp_path):
    with serving() as server:
        whole = server.recite
        server.recite = lambda *asked: ({"content": None}, "length", 40) if asked[2] == 40 else whole(*asked)
        devicemark(*ask(server))
        assert "already in" in devicemark(*ask(server)).stderr
        server.letters = "A" * ITEMS
        devicemark(*ask(server))
    assert [answers(folder) for folder in folders(tmp_path)] == ["A" * ITEMS, "B" * ITEMS]


@pytest.mark.parametrize("earlier", ["none", "4"])
@pytest.mark.slow
def test_a_sweep_borrows_no_thought_of_other_weights(earlier, thinkers, tmp_path):
    battery = write_rows(tmp_path / "b.jsonl", BATTERY[1:3])
    with VllmStandIn(thinkers / "plain") as server:
        options = {"server": server.url, "battery": battery, "max_tokens": CAP, "thinking": "on", "concurrency": 1}

        def replies(out, budget):
            run = api.run("tiny", thinking_budget=budget, out=tmp_path / out, **options)
            return [row["token_ids"] for row in read_rows(run.path / "journal.jsonl")]

        assert replies("shared", earlier) == replies("shared", earlier) and len(list(tmp_path.glob("shared/*"))) == 1
        server.model.model.layers[1].mlp.down_proj.weight.data.neg_()
        assert replies("shared", "6") == replies("clean", "6")


@pytest.mark.parametrize("route", ["tokens", "chat"])
def test_llama_server_on_a_file_that_was_written_again(route, llama_server, thinkers, thinker_ggufs, tmp_path):
    """Its path and its size, which are all that the server states, stay the same."""
    model, port = shutil.copy(thinker_ggufs / "plain.gguf", tmp_path / "model.gguf"), free_port()
    battery = write_rows(tmp_path / "b.jsonl", BATTERY[1:3])

    def run(slots):
        with real_server(llama_server, "-m", model, "-c", 1024, "-np", slots, "-t", 1, port=port) as url:
            words = ["--battery", battery, "--max-tokens", CAP, "--out", tmp_path / "runs", "--route", route]
            return devicemark("run", "--model", "tiny", "--server", url, *words).stderr

    run(2)
    assert "already in" in run(1)
    vocabulary = json.loads((thinkers / "plain/tokenizer.json").read_text())["model"]["vocab"]
    [head] = (tensor.data for tensor in gguf.GGUFReader(model, "r+").tensors if tensor.name == "output.weight")
    head[[vocabulary["A"], vocabulary["B"]]] = head[[vocabulary["B"], vocabulary["A"]]]
    head.flush()
    assert "other weights" in run(2)
    assert [api.load(folder).items[0]["correct"] for folder in folders(tmp_path)] == [True, False]


def test_a_server_is_lent_replies_only_while_it_holds_the_weights_that_wrote_them(ask, tmp_path):
    with serving() as server:
        devicemark(*ask(server, "--limit", 5))
        devicemark(*ask(server, "--limit", 8))
        assert server.asked == 8
        server.letters = "A" * ITEMS
        devicemark(*ask(server))
    assert answers(folders(tmp_path)[-1]) == "A" * ITEMS and server.asked == 8 + ITEMS


def test_rows_in_step_are_not_scored_if_the_weights_changed_on_the_way(ask, tmp_path):
    with serving() as server:
        server.on_item = lambda asked: asked == ITEMS and setattr(server, "letters", "A" * ITEMS)
        assert "model" in devicemark(*ask(server, "--time-limit", "1h", "--concurrency", 1), code=3).stderr
    assert not (folders(tmp_path)[0] / "scores.json").exists()
