import json
import os
import shutil
import sys

import pytest
from support.commands import as_json, devicemark, edit_json, finish, journal_length, refusal, start
from support.generating import generated_ids
from support.hub_stand_in import REPO
from support.journals import ids_by_run, sampled_conversations
from support.thinker import CAP, assert_follows_script

import devicemark as api
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.runtimes import open_local
from devicemark.support.reporter import Reporter

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
genai = pytest.importorskip("onnxruntime_genai")


@pytest.fixture(scope="module")
def exports(built_once, thinkers):
    """By the runtime's own exporter, in the layout of a maker's repository."""
    from onnxruntime_genai.models import builder

    def fill(out):
        for style, precision, variant in (("special", "fp32", "cpu"), ("opened", "int4", "mobile/cpu-int4")):
            folder = str(out / variant)
            options = builder.parse_extra_options(
                "", str(thinkers / style), folder, precision, "cpu", str(out), ["hf_token=false"]
            )
            builder.create_model("", str(thinkers / style), folder, precision, "cpu", str(out), **options)

    return built_once("onnx", fill)


@pytest.fixture
def export(exports, tmp_path):
    return shutil.copytree(exports / "cpu", tmp_path / "export")


def edit_config(folder, section, **fields):
    path = folder / "genai_config.json"
    edit_json(path, **{section: json.loads(path.read_text())[section] | fields})


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*")}


def test_it_is_greedy_whatever_its_config_says_and_writes_nothing(export, tiny_run, tmp_path):
    steering = {"repetition_penalty": 50.0, "num_beams": 3, "min_length": 60, "no_repeat_ngram_size": 2}
    edit_config(export, "search", do_sample=True, temperature=5.0, max_length=30, **steering)
    before = contents(export)
    assert "one sequence at a time" in refusal(*tiny_run, "--model", export, "--batch-size", 2)
    devicemark(*tiny_run, "--model", export, "--thinking", "both")
    assert_follows_script(api.load(tmp_path / "run"), thinking=False)
    assert_follows_script(run := api.load(tmp_path / "run__thinking"), thinking=True)
    assert (run.setup["backend"], run.setup["dtype"], run.setup["quantization"]) == ("onnx", "float32", None)
    assert run.setup["runtime"]["bytes_on_disk"] == sum(path.stat().st_size for path in export.glob("model.onnx*"))
    assert contents(export) == before
    devicemark("verify", run.path)


def test_a_quantized_export_in_a_subfolder(exports, tiny_run, tmp_path):
    devicemark(*tiny_run, "--model", exports / "mobile", "--thinking", "on")
    assert_follows_script(run := api.load(tmp_path / "run"), thinking=True)
    assert run.setup["quantization"] == "int4"
    speed = as_json("speed", "--model", exports / "mobile", "--trials", 1, "--add-to", run.path)
    assert (speed["backend"], speed["model_sha256"]) == ("onnx", run.setup["model_sha256"])
    assert "cpu, mobile/cpu-int4. Give --model the folder of one" in refusal(*tiny_run, "--model", exports)


def test_tokens_are_transformers_own_to_the_end_of_the_context_and_past_end_tokens(export, thinkers):
    edit_config(export, "model", context_length=64)
    replies = []
    for model, runtime in ((export, RuntimeOptions()), (thinkers / "special", RuntimeOptions(dtype="float32"))):
        backend = open_local(ModelOptions(str(model)), runtime, Reporter())
        prompt = backend.encode(backend.vocabulary.template.prompt("Add two and three.", {}))
        caps = [64 - len(prompt), 3]
        replies.append(generated_ids(backend, [prompt, prompt], caps))
    assert replies[0] == replies[1] and [len(replies[0][index]) for index in (0, 1)] == caps
    assert backend.vocabulary.token_id("<|im_end|>") in replies[0][0][:-1]


def test_budgets_give_transformers_tokens(export, thinkers, tiny_run, tmp_path):
    sweep = ["--thinking", "on", "--thinking-budget", "0,6,none"]
    devicemark(*tiny_run, *sweep, "--model", export, "--out", tmp_path / "onnx")
    devicemark(*tiny_run, *sweep, "--model", thinkers / "special", "--dtype", "float32", "--out", tmp_path / "original")
    assert (
        ids_by_run(tmp_path / "onnx") == ids_by_run(tmp_path / "original") and len(ids_by_run(tmp_path / "onnx")) == 3
    )


def test_a_small_context_is_refused_with_both_cures_and_the_lower_cap_fills_it(export, tiny_run, tmp_path):
    edit_config(export, "model", context_length=CAP)
    message = refusal(*tiny_run, "--model", export, "--thinking", "on")
    assert "export" in message and not (tmp_path / "run").exists()
    lower = int(message.split("--max-tokens ")[1].split()[0])
    devicemark(*tiny_run, "--model", export, "--thinking", "on", "--max-tokens", lower)
    loop = next(row for row in api.load(tmp_path / "run").items if row["key"] == "loop")
    assert (loop["capped"], loop["generated_tokens"]) == (True, lower)


def test_a_failure_is_never_scored_and_only_the_same_weights_carry_on(export, tiny_run, tmp_path, monkeypatch):
    real, made = genai.Generator, []

    def fails_second(*arguments):
        made.append(real(*arguments))
        if len(made) == 2:
            raise RuntimeError("bad allocation")
        return made[-1]

    monkeypatch.setattr(genai, "Generator", fails_second)
    assert "bad allocation" in devicemark(*tiny_run, "--model", export, code=3).stderr
    assert journal_length(tmp_path / "run") == 1
    weights = (data := export / "model.onnx.data").read_bytes()
    data.write_bytes(bytes([weights[0] ^ 1]) + weights[1:])
    assert "sha256" in refusal(*tiny_run, "--model", export)
    data.write_bytes(weights)
    devicemark(*tiny_run, "--model", export)
    assert_follows_script(api.load(tmp_path / "run"), thinking=False)
    assert len(made) == 3


def test_without_the_runtime_inspect_works_and_telemetry_is_off_before_the_import(export, tiny_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_genai", None)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    edit_config(export, "model", eos_token_id=[0, 1])
    assert {"<|im_end|>", "<|im_start|>"} <= set(as_json("inspect", "--model", export)["stop_tokens"])
    assert 'pip install ".[onnx]"' in refusal(*tiny_run, "--model", export)
    # The import failed, so this was set before it.
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def edit_session(folder, **options):
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    edit_config(folder, "model", decoder=decoder | {"session_options": options})


def fill_with_nan(path):
    path.write_bytes(b"\xff" * path.stat().st_size)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: (folder / "model.onnx.data").unlink(), "lacks model.onnx.data"),
        (lambda folder: cut(folder / "model.onnx.data"), "cut short"),
        (lambda folder: cut(folder / "model.onnx"), "not a whole ONNX file"),
        (lambda folder: cut(folder / "genai_config.json"), "not valid JSON"),
        (lambda folder: fill_with_nan(folder / "model.onnx.data"), "NaN"),
        (lambda folder: edit_config(folder, "model", context_length=None), "model.context_length"),
        (lambda folder: edit_session(folder, provider_options=[{"cuda": {}}]), "variant for the CPU"),
        (lambda folder: edit_session(folder, custom_ops_library="ops.so"), "--trust-remote-code"),
    ],
)
def test_a_damaged_or_foreign_export_is_refused(export, tiny_run, tmp_path, damage, words):
    damage(export)
    assert words in refusal(*tiny_run, "--model", export)
    assert journal_length(tmp_path / "run") == 0


def test_options_that_the_export_has_settled_are_refused(export, tiny_run):
    for option, value in (("--dtype", "float16"), ("--cache-gb", 4), ("--tokenizer", export)):
        assert f"{option} does not apply" in refusal(*tiny_run, "--model", export, option, value)


def test_one_variant_is_taken_from_the_hub(exports, hub, tiny_run, tmp_path):
    hub.files = {path.relative_to(exports).as_posix(): path.read_bytes() for path in exports.rglob("*.*")}
    finish(start(*tiny_run, "--model", f"{REPO}:int4", "--thinking", "on", env=hub.environment))
    assert_follows_script(run := api.load(tmp_path / "run"), thinking=True)
    assert f"--model {REPO}:mobile/cpu-int4" in run.setup["command"] and run.setup["revision"] == hub.sha
    assert [path.parent.name for path in (tmp_path / "hf").glob("**/snapshots/**/model.onnx")] == ["cpu-int4"]


def test_samples_of_a_conversation_are_the_engines(export, thinkers, tmp_path):
    assert sampled_conversations(tmp_path, export) == sampled_conversations(tmp_path, thinkers / "special")
