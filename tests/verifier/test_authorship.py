"""`verify --model` and `agreement`, on real runs of real models."""

import random
import runpy
import shutil

import pytest
from support.commands import CASES, SMOLLM, as_json, devicemark, edit_json, read_rows, refusal, write_rows
from support.folders import rewrite_readme, tamper
from support.reciter import Recital, write_reciter
from support.thinker import BATTERY, CAP, END

import devicemark as api
from devicemark.core.options import TeacherForcingOptions
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.support.reporter import Reporter
from devicemark.verifier.authorship import check_replies
from devicemark.verifier.replies import check_results
from devicemark.verifier.report import Report
from devicemark.verifier.teacher_forcing.model import ReferenceModel
from devicemark.verifier.teacher_forcing.tolerance import quantized_tolerance, tolerance_for


@pytest.fixture(scope="module")
def battery(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("battery") / "letters.jsonl", BATTERY[1:3])


@pytest.fixture(scope="module")
def honest(built_once, thinkers, battery):
    def fill(out):
        api.run(thinkers / "plain", battery=battery, max_tokens=CAP, thinking="both", out=out, name="run")
        for journal in out.glob("*/journal.jsonl"):
            journal.unlink()

    return built_once("authored", fill)


@pytest.fixture(scope="module")
def model(thinkers):
    return ReferenceModel(TeacherForcingOptions(str(thinkers / "plain")), Reporter())


def force(run, model, first=None, second=None, /, **setup):
    """Teacher forcing alone, as if a forger had made all else agree. The second item's thought never closes."""
    items = [row | (change or {}) for row, change in zip(run.items, (first, second), strict=True)]
    report = Report(run.name)
    check_replies(RunFolder(run.path, run.setup | setup, run.scores, items), report, model)
    return report


def test_typed_golds_pass_every_other_check_and_not_this_one(honest, thinkers, tmp_path):
    folder = shutil.copytree(honest / "run", tmp_path / "run")
    output = devicemark("verify", folder, "--model", thinkers / "plain").stdout
    assert "would have written 2 of the 2" in output and "that the named model" not in output
    version = api.load(folder).scores["version"]
    tamper(folder, lambda rows: rows[0].update(answer="\\boxed{B}", parsed="B", correct=True, cause=None))
    edit_json(folder / "scores.json", **recompute.compute(read_rows(folder / "items.jsonl"), version, CAP))
    rewrite_readme(folder)
    assert "verify with --model M" in devicemark("verify", folder).stdout
    [problem] = as_json("verify", folder, "--model", thinkers / "plain", code=1)["folders"][0]["problems"]
    assert problem.startswith("mmlu_pro sky: at token 4, after '\\\\boxed{', it has 'B', but the model would write 'A'")


@pytest.mark.parametrize(
    ("style", "thinking", "dtype"),
    [("special", "on", "bfloat16"), ("opened", "on", "float32"), ("always", "off", "float32")],
)
def test_each_way_of_thinking_passes_in_our_format_and_the_replicas(
    style, thinking, dtype, thinkers, battery, tmp_path
):
    run = api.run(thinkers / style, battery=battery, max_tokens=CAP, thinking=thinking, dtype=dtype, out=tmp_path)
    model = ReferenceModel(TeacherForcingOptions(str(thinkers / style)), Reporter())
    for one in (
        run,
        RunFolder(run.path, {"thinking": thinking == "on", "max_tokens": CAP}, run.scores, run.items),
    ):
        report = force(one, model)
        assert (report.status, report.reading.passed) == ("sound", 2)
        assert report.reading.tokens >= sum(row["generated_tokens"] for row in run.items) - 2


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"thinking": "Not \\boxed{A} by five."}, None, "sky: at token 12, after"),
        ({"answer": "\\boxed{B"}, None, "it ends, but the model would write '}'"),
        ({"answer": "\\boxed{B} Hello"}, None, "but the model would end it"),
        ({"answer": "\\boxed{B}<|im_end|>\\boxed{A}"}, None, "the model would end it"),
        ({"thinking": ""}, None, "but the model would write"),
        ({"thinking": "", "answer": "Not \\boxed{A} by day.\n</think>\n\n\\boxed{B}"}, None, "divide it otherwise"),
        ({"capped": True}, None, "the model ends it, so the cap did not"),
        ({"generated_tokens": 5}, None, "tokens, not 5"),
        ({"thinking_tokens": 1}, None, "tokens, not 1"),
        ({"thought_cut": True}, None, "the run has no budget"),
        (None, {"thinking_tokens": 30}, f"its thought has {CAP} tokens, not 30"),
        (None, {"thought_unclosed": False}, "its thought never closes"),
        ({"missing": True, "answer": "\\boxed{A}"}, None, "it has 'A'"),
        (None, {"thinking": "\\boxed{A} but wait", "generated_tokens": None}, "it ends, but the model would write"),
        (None, {"thinking": "\\boxed{A} but wait", "capped": None}, "it ends, but the model would write"),
        (None, {"thinking": "\\boxed{A}", "answer": "\\boxed{A}", "capped": False}, "but the model would write"),
    ],
)
def test_a_forged_reply_is_named_with_its_place(first, second, expected, honest, model):
    [problem] = force(api.load(honest / "run__thinking"), model, first, second).problems
    assert expected in problem


def test_a_thought_that_never_closed_cannot_be_scored_as_the_answer(honest, model):
    run = api.load(honest / "run__thinking")
    [problem] = force(run, model, None, {"thinking": "", "answer": run.items[1]["thinking"]}).problems
    assert "divide it otherwise" in problem


@pytest.mark.parametrize("claim", [{"dtype": "float16"}, {"dtype": "int2"}, {"backend": "gguf"}, {"model": "other"}])
def test_no_claim_buys_a_forgery_a_pass(claim, honest, model):
    assert force(api.load(honest / "run"), model, {"answer": "\\boxed{B}"}, **claim).status == "not sound"


def test_the_prompt_and_the_end_are_the_models_whatever_the_folder_records(honest, model):
    run = api.load(honest / "run")
    chat = run.setup["chat"] | {"stop_tokens": ["}"], "stop_token_ids": model.backend.encode("}")}
    assert force(run, model, {"answer": "\\boxed{A"}, chat=chat).problems
    thought = api.load(honest / "run__thinking")
    switch = {"name": "enable_thinking", "on": {}, "off": {"enable_thinking": True}}
    assert force(thought, model, thinking="off", chat=thought.setup["chat"] | {"switch": switch}).reading.passed == 0


def test_what_cannot_be_checked_is_unproven_and_never_passes(honest, model, thinkers, tmp_path):
    run = api.load(honest / "run")
    assert "devicemark agreement" in force(run, model, quantization="Q4_K_M").unproven[0]
    assert force(run, model, {"answer": "\\boxed{", "ended_by_runtime": True}).status == "unproven"
    devicemark("export", run.path, "--no-text", "--out", tmp_path)
    for folder, why in [(tmp_path / "run", "holds no text"), (CASES / "release-0.1.0/likelihood", "likelihood suite")]:
        output = devicemark("verify", folder, "--model", thinkers / "plain", code=2).stdout
        assert output.splitlines()[0].endswith(": UNPROVEN") and why in output
        assert why in refusal("agreement", folder, "--model", thinkers / "plain")
    assert "--sample does not apply without --model" in refusal("verify", run.path, "--sample", 1)


def test_a_sample_cannot_be_foreseen_from_any_seed_and_says_what_it_left(honest, thinkers):
    run, sampled = api.load(honest / "run"), set()
    for _ in range(40):
        random.seed(0)
        model = ReferenceModel(TeacherForcingOptions(str(thinkers / "plain"), sample=1), Reporter())
        sampled |= {row.key for row in model.sample(run.results)}
        if len(sampled) == 2:
            break
    assert sampled == {"sky", "loop"}
    report = force(run, model)
    assert len(report.reading.items) == 1 and "the replies outside the sample" in report.headline


@pytest.mark.slow
def test_a_gguf_confirms_its_own_run(thinker_ggufs, battery, tmp_path):
    gguf = thinker_ggufs / "plain.gguf"
    folder = api.run(gguf, battery=battery, max_tokens=CAP, thinking="on", out=tmp_path).path
    (folder / "journal.jsonl").unlink()
    forged = shutil.copytree(folder, tmp_path / "forged")
    tamper(forged, lambda rows: rows[0].update(thinking="Not \\boxed{B} by day."))
    reports = as_json("verify", folder, forged, "--model", gguf, code=1)["folders"]
    assert [(report["status"], report["reading"]["passed"]) for report in reports] == [("sound", 2), ("not sound", 1)]
    assert "Hugging Face's layout" in refusal("agreement", folder, "--model", gguf)


@pytest.mark.slow
def test_a_quantized_run_is_checked_on_its_own_quantization_and_a_long_one_with_more_room(thinker_ggufs, honest):
    run = api.load(honest / "run")
    model = ReferenceModel(TeacherForcingOptions(str(thinker_ggufs / "plain.gguf")), Reporter())
    assert tolerance_for(run.config, model.info, run.results).logits == 0.8
    assert tolerance_for(run.config, model.info, run.results * 10_000).logits > 2
    assert [force(run, model, quantization=one).status for one in (None, "Q4_K_M")] == ["unproven"] * 2


@pytest.mark.parametrize(("wide", "passed"), [(1, 2), (2, 0)])
def test_a_few_wide_ties_pass_and_many_do_not(wide, passed, honest, thinkers, monkeypatch):
    monkeypatch.setattr("devicemark.verifier.authorship.tolerance_for", lambda *_: quantized_tolerance(10_000))
    model = ReferenceModel(TeacherForcingOptions(str(thinkers / "plain")), Reporter())
    script = [*model.backend.encode("\\boxed{A}"), *model.token_ids((END,))]
    model.predictor = Recital(script, dict.fromkeys(range(wide), *model.backend.encode("?")), lead=1.2)
    report = force(api.load(honest / "run"), model)
    assert (report.reading.passed, len(report.problems)) == (passed, 2 - passed)


def test_stray_bytes_raise_no_false_alarm(battery, tmp_path):
    reciter = write_reciter(tmp_path / "reciter", b"\t\xe6\x9d-\xff\xf0\x9f\xa6\x89 ")
    run = api.run(reciter, battery=battery, max_tokens=CAP, out=tmp_path)
    assert run.items[0]["answer"] == "\ufffd-\ufffd🦉"
    assert force(run, ReferenceModel(TeacherForcingOptions(str(reciter)), Reporter())).reading.passed == 2


@pytest.mark.parametrize(
    "reply", ["<answer>B</answer>", "<think>\n\n</think>\n\nB", "<think></think><SOLUTION>B</SOLUTION>"]
)
def test_what_a_row_loses_with_thinking_off_raises_no_false_alarm(reply, honest, thinkers):
    model = ReferenceModel(TeacherForcingOptions(str(thinkers / "plain")), Reporter())
    model.predictor = Recital([*model.backend.encode(reply), *model.token_ids((END,))])
    run = api.load(honest / "run")
    # The second row is as an earlier release wrote it.
    rows = [{"answer": answer, "generated_tokens": len(model.predictor.script)} for answer in ("B", reply)]
    assert force(run, model, *rows).problems == []
    model.predictor = Recital([*model.backend.encode("<not>B"), *model.token_ids((END,))])
    assert "divide it otherwise" in force(run, model, rows[0]).problems[0]


def test_agreement_is_whole_for_the_models_own_run_and_counts_each_token_that_strays(honest, thinkers, tmp_path):
    strayed = shutil.copytree(honest / "run", tmp_path / "strayed")
    rows = read_rows(strayed / "items.jsonl")
    write_rows(strayed / "items.jsonl", [rows[0] | {"answer": "\\boxed{B}"}, rows[1]])
    own, other = as_json("agreement", honest / "run__thinking", strayed, "--model", thinkers / "plain")["runs"]
    assert (own["same_choice"], own["times_less_likely"]) == ({"value": 1, "ci": [1, 1]}, None)
    assert other["tokens"] == sum(row["generated_tokens"] for row in read_rows(strayed / "items.jsonl"))
    assert other["same_choice"]["value"] == 1 - 1 / other["tokens"] and other["times_less_likely"]["value"] > 9


def test_the_measuring_tool_counts_false_alarms_and_forgeries(honest, thinkers, monkeypatch, capsys):
    runs = [word for kind in ("honest", "forge", "foreign", "time") for word in (f"--{kind}", str(honest / "run"))]
    monkeypatch.setattr("sys.argv", ["tool", "--model", str(thinkers / "plain"), *runs])
    runpy.run_path(str(CASES.parents[1] / "tools/measure_teacher_forcing.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "0 false alarms in 2 replies" in output and "the gold typed in: 0 of 1 replies passed" in output
    assert "as another's: 2 of 2" in output and "tokens checked in" in output


@pytest.mark.slow
def test_a_real_models_run_by_an_earlier_release_passes():
    run = api.load(CASES / "format-1")
    report = Report(run.name)
    check_replies(run, report, ReferenceModel(TeacherForcingOptions(SMOLLM), Reporter()))
    assert (report.status, report.reading.tolerance, report.reading.passed) == ("sound", "float32", 3)


@pytest.fixture(scope="module")
def sweep(built_once, thinkers, battery):
    options = {"thinking": "on", "thinking_budget": "1,10", "budget_message": " So", "system": "Greet me."}
    out = built_once(
        "cut", lambda out: api.run(thinkers / "plain", battery=battery, max_tokens=CAP, out=out, **options)
    )
    return {run.setup["thinking_budget"]: run for run in (api.load(one.parent) for one in out.glob("*/scores.json"))}


def test_runs_with_a_budget_and_a_system_prompt_are_sound_and_what_was_fed_in_is_shown(sweep, thinkers, battery):
    folders = [run.path for run in sweep.values()]
    reports = as_json("verify", *folders, "--battery", battery, "--model", thinkers / "plain")["folders"]
    assert [(report["gaps"], report["reading"]["passed"]) for report in reports] == [([], 2)] * 2
    assert any(row["thought_cut"] for row in sweep[10].items) and "' So'" in " ".join(reports[0]["notes"])


def test_the_closing_tokens_are_skipped_at_the_budget_and_only_there(sweep, honest, model):
    cut, uncut = sweep[10], api.load(honest / "run__thinking")
    assert "a budget of 12 does not cut it" in force(cut, model, thinking_budget=12).problems[0]
    assert "the model would write" in force(cut, model, thinking_budget=None).problems[-1]
    assert "runs on past the budget" in force(uncut, model, thinking_budget=10).problems[0]
    hint = cut.setup["chat"] | {"budget_message": " So\n</think>\n\n\\boxed{B}"}
    assert force(cut, model, chat=hint).status == "unproven"
    assert force(cut, model, system=None).problems


@pytest.mark.parametrize(
    "false", [{"closing_ids": [7, 8]}, {"closing_text": "</think>"}, {"stop_token_ids": [7]}, {"rendered": "Hello"}]
)
def test_a_false_account_of_the_prompt_or_the_closing_is_named(false, sweep, model):
    [problem] = force(sweep[10], model, chat=sweep[10].setup["chat"] | false).problems
    assert f"`chat.{next(iter(false))}`" in problem


def test_what_no_model_confirms_is_listed(sweep, model):
    chat = sweep[10].setup["chat"] | {"bos_added": True}
    assert "`chat.bos_added`" in " ".join(force(sweep[10], model, chat=chat).not_checked)
    assert not force(sweep[10], model).not_checked
    unchecked = " ".join(api.verify(sweep[10])["not_checked"])
    assert "closing tokens" in unchecked and "counts of tokens" in unchecked and "hardware" in unchecked


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"thinking_budget": None, "deviations": [], "codes": {"deviations": [], "notices": []}},
            "a thinking budget that it does not state",
        ),
        ({"thinking_budget": 20}, "the command in setup.json has another thinking budget"),
        ({"system": None, "system_sha256": None}, "the command in setup.json has another system prompt"),
        ({"system": None}, "not the one whose hash it records"),
        ({"system": "Be brief."}, "not the one whose hash it records"),
    ],
)
def test_a_budget_or_a_system_prompt_that_is_relabelled_is_caught_with_no_model(fields, expected, sweep, tmp_path):
    folder = shutil.copytree(sweep[10].path, tmp_path / "run")
    edit_json(folder / "setup.json", **fields)
    assert expected in devicemark("verify", folder, code=1).stdout


@pytest.mark.parametrize(("backend", "is_recounted"), [("onnx", False), ("litert", True), ("server-chat", True)])
def test_a_cut_may_miss_the_budget_only_where_tokens_are_counted_from_text(backend, is_recounted, sweep):
    run, report = sweep[10], Report("run")
    items = [row | {"thinking_tokens": 9} if row["thought_cut"] else row for row in run.items]
    check_results(RunFolder(run.path, run.setup | {"backend": backend}, run.scores, items), report)
    assert any("though the budget is 10" in problem for problem in report.problems) != is_recounted


def test_an_item_that_was_scored_as_missing_is_not_checked(thinkers, battery, tmp_path):
    replies = write_rows(tmp_path / "replies.jsonl", [{"test": "mmlu_pro", "key": "sky", "reply": "\\boxed{A}"}])
    run = api.score(replies, name="phone", battery=battery, missing_as_wrong=True, out=tmp_path)
    report = api.verify(run, battery=battery, model=thinkers / "plain")
    assert (report["status"], report["gaps"], report["reading"]["items"]) == ("sound", [], ["mmlu_pro sky"])
