"""Sampled runs of the thinker, which strays from its script at this temperature."""

import shutil

import pytest
from support.chat_stand_ins import OllamaStandIn, OpenAiStandIn
from support.commands import as_json, devicemark, edit_json, read_rows, recompute, refusal, write_rows
from support.servers import real_server
from support.thinker import BATTERY, CAP

import devicemark as api

HOT = {"temperature": 1.5, "top_k": 50, "samples": 4, "thinking": "on", "max_tokens": CAP}


@pytest.fixture
def run(thinkers, tmp_path):
    battery = write_rows(tmp_path / "b", [*BATTERY[1:3], BATTERY[3] | {"test": "sums", "check": "number"}])
    return lambda model=thinkers / "plain", **more: api.run(model, battery=battery, out=tmp_path, **HOT | more)


def texts(run):
    return [(row["key"], row["sample"], row["thinking"], row["answer"]) for row in run.items]


def test_each_sample_has_a_row_and_the_score_is_their_mean(run):
    made = run()
    assert made.name.endswith("temp1.5-top_k50-samples4") and len({row[2:] for row in texts(made)}) > 6
    assert [(row["key"], row["sample"]) for row in made.items][3:5] == [("sky", 3), ("loop", 0)]
    assert (made.scores["n"], made.scores["samples"], made.scores["tests"]["mmlu_pro"]["n"]) == (3, 4, 2)
    assert made.scores["tests"]["mmlu_pro"]["acc"] == sum(row["correct"] for row in made.items[:8]) / 8
    assert made.setup["deviations"] == ["sampling at temperature 1.5, top-k 50", "4 samples of each item"]
    assert "from 3 items, with 4 samples each" in recompute(made.path)
    write_rows(made.path / "items.jsonl", [made.items[0], *made.items[2:], made.items[0]])
    assert "each of 4 samples once" in recompute(made.path, code=1)


def test_samples_follow_from_the_seed_alone_and_more_of_them_cost_only_the_new(run):
    first = run(batch_size=1)
    assert texts(run(name="batched", batch_size=32, no_reuse=True)) == texts(first) != texts(run(seed=1))
    more = run(samples=6)
    assert more.setup["reused_items"] == 12 and [row for row in texts(more) if row[1] < 4] == texts(first)
    assert run(temperature=1.4).setup["reused_items"] == 0


def test_a_sweep_thinks_once_and_equals_its_budgets_alone(run, thinkers):
    cut, whole = run(thinking_budget=[3, None], name="sweep")
    assert texts(cut) == texts(run(thinking_budget=3, no_reuse=True)) and texts(whole) == texts(run(no_reuse=True))
    assert api.verify(cut, model=thinkers / "plain")["reading"]["passed"] == 12


def test_verify_draws_each_token_again(run, thinkers, tmp_path):
    made, model = run(), thinkers / "plain"
    report = api.verify(made, battery=tmp_path / "b", model=model)
    assert (report["status"], report["gaps"], report["reading"]["passed"]) == ("sound", [], 12)
    # Each of another seed's samples is one that the model could have written.
    other = run(seed=1)
    setup = other.path / "setup.json"
    setup.write_text(setup.read_text().replace('"seed": 1', '"seed": 0').replace(" --seed 1", ""))
    alike = sum(one == two for one, two in zip(texts(made), texts(other), strict=True))
    assert api.verify(other.path, model=model)["reading"]["passed"] == alike < 6
    edit_json(made.path / "setup.json", sampling=None)
    assert api.verify(made.path)["status"] == "not sound"


def test_every_command_takes_a_sampled_run(run, thinkers, tmp_path):
    made, greedy = run(), run(temperature=0, top_k=None, samples=1)
    compared = as_json("compare", greedy.path, made.path)
    assert (compared["n"], compared["composite"]["b"]) == (3, made.scores["composite"]["value"])
    assert compared["causes"]["thought_unclosed"]["b"] == sum(row["thought_unclosed"] for row in made.items) / 4
    assert any(note.startswith("The thought never closed in 33.3% of A's replies") for note in compared["notes"])
    assert (
        compared["composite"]["mcnemar"]["p"] is None
        and "more often" in devicemark("compare", greedy.path, made.path).stdout
    )
    assert [one["sample"] for one in as_json("show", made.path, "--key", "sky")["items"][0]["replies"]] == [0, 1, 2, 3]
    assert "B sample 3" in devicemark("show", greedy.path, made.path).stdout
    assert api.score(made.path).items == made.items
    devicemark("board", made.path, greedy.path, "--out", tmp_path / "site", "--with-text")
    devicemark("export", made.path, "--no-text", "--out", tmp_path / "bare")
    assert as_json("verify", tmp_path / "bare")["sound"] and as_json("compare", made.path, tmp_path / "bare")["n"] == 3
    assert "Give a greedy run" in refusal("agreement", made.path, "--model", thinkers / "plain")


def test_score_takes_numbered_samples(tmp_path):
    battery = write_rows(tmp_path / "b", [{"prompt": word, "gold": word} for word in "ab"])
    rows = [{"key": key, "sample": nth, "reply": "a"} for nth in (1, 2) for key in (1, 2)]
    made = api.score(rows, battery=battery, name="all", out=tmp_path)
    assert (made.scores["samples"], made.scores["composite"]["value"]) == (2, 0.5)
    assert api.verify(made, battery=battery)["status"] == "sound" and api.score(made).items == made.items
    with pytest.raises(api.DevicemarkError, match="each needs that many"):
        api.score(rows[:3], battery=battery, name="some", out=tmp_path)


def test_the_makers_values_are_taken_and_recorded(run, thinkers, tmp_path):
    model = shutil.copytree(thinkers / "plain", tmp_path / "model")
    edit_json(model / "generation_config.json", temperature=0.6, top_p=0.95, top_k=20)
    made = run(model, temperature=None, top_k=5, recommended_sampling=True)
    assert made.setup["sampling"] == {"temperature": 0.6, "top_k": 5, "top_p": 0.95, "min_p": None, "seed": 0}
    assert "--temperature 0.6 --top-k 5 --top-p 0.95" in made.setup["command"] and api.verify(made)["status"] == "sound"
    (model / "generation_config.json").write_text("{}")
    with pytest.raises(api.DevicemarkError, match="No sampling values"):
        run(model, recommended_sampling=True)


@pytest.mark.parametrize("options", [["--samples", 5], ["--top-p", 0.9], ["--temperature", 0, "--seed", 1]])
def test_an_option_that_greedy_decoding_would_ignore_is_refused(options):
    assert "Give a --temperature above 0" in refusal("run", "--model", "m", *options)


@pytest.mark.parametrize("kind", [OpenAiStandIn, OllamaStandIn])
def test_a_server_gets_the_settings_and_a_seed_for_each_reply(run, thinkers, kind):
    with kind() as server:
        made = run("tiny", server=server.url)
        settings = [one.get("options", one) for one in server.requests]
        sampled = [
            one for one in settings if one["temperature"] and CAP in (one.get("max_tokens"), one.get("num_predict"))
        ]
        assert len({one["seed"] for one in sampled}) == len(sampled) == 12
        assert {(one["temperature"], one["top_k"], one["top_p"]) for one in sampled} == {(1.5, 50, 1)}
        assert (
            run("tiny", server=server.url).setup["resumed_items"] in (0, 12)
            and len(read_rows(made.path / "journal.jsonl")) == 12
        )
    assert "its own sampler" in made.setup["notices"][0]
    assert api.verify(made)["status"] == "sound" and api.verify(made, model=thinkers / "plain")["status"] == "unproven"


def test_llama_server_samples_by_the_seed(run, thinker_ggufs, llama_server):
    made = run(thinker_ggufs / "plain.gguf", batch_size=1)
    assert len({row[2:] for row in texts(made)}) > 6 and "its own sampler" in made.setup["notices"][0]
    assert texts(run(thinker_ggufs / "plain.gguf", batch_size=1, name="again", no_reuse=True)) == texts(made)
    with real_server(llama_server, "--model", thinker_ggufs / "plain.gguf", "--jinja") as url:
        for route in ("tokens", "chat"):
            # Its chat route fails on a reply with a stray byte, and those are not among the best few tokens.
            options = {"server": url, "route": route, "name": route, "temperature": 3, "top_k": 2}
            served = run("plain", **options)
            assert len({row[2:] for row in texts(served)}) > 6
            journal = (served.path / "journal.jsonl").read_bytes()
            assert (run("plain", **options).path / "journal.jsonl").read_bytes() == journal
