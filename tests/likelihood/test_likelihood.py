import shutil
from dataclasses import replace

import pyarrow
import pyarrow.parquet
import pytest
import torch
from support.architectures import ARCHITECTURES, tiny_model
from support.commands import as_json, deviations, devicemark, read_rows, recompute, refusal, write_rows
from support.folders import tamper
from transformers import AutoModelForCausalLM, AutoTokenizer

import devicemark as api
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.likelihood import option_files, scoring
from devicemark.likelihood.encoding import Option

PYTHIA = "EleutherAI/pythia-14m"
OWN = [
    {"ctx": "The sky is", "endings": [" blue", " a kind of cheese", " loud"], "label": 0},
    {"ctx": "Two and two make", "endings": [" five", " four"], "label": "1"},
    {"ctx": "It rained, so we took", "endings": [" a piano", " an umbrella"], "label": 1},
]


def plain_sum(model, tokens, scored):
    with torch.no_grad():
        logs = model(torch.tensor([tokens[:-1]])).logits[0].log_softmax(-1)
    return sum(logs[at - 1, tokens[at]].item() for at in range(len(tokens) - scored, len(tokens)))


def run(model, battery, tmp_path, *words, name="run"):
    devicemark("run", "--model", model, "--battery", battery, "--out", tmp_path, "--name", name, *words)
    assert "AGREE" in recompute(tmp_path / name)
    return api.load(tmp_path / name)


# One model for each way of scoring: as a tree, as chunks, and on the plain path.
FAST_MODELS = ("llama", "lfm2", "bloom")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in FAST_MODELS else pytest.mark.slow) for name in ARCHITECTURES]
)
def test_shared_contexts_give_the_sums_of_separate_passes(name):
    contexts, endings = ([5, 6], list(range(5, 25)), list(range(9, 55))), ([7], [8, 9, 10], [8, 9, 11, 12])
    model, engine = tiny_model(name), Engine(lambda: tiny_model(name), EngineOptions())
    for chosen in (contexts[:2], contexts):
        options = [Option(context + ending, len(ending), False) for context in chosen for ending in endings]
        expected = [plain_sum(model, option.tokens, option.scored) for option in options]
        assert scoring.log_likelihoods(engine, options) == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("words", [[], ["--add-bos"], ["--context", 4]])
def test_a_users_file_is_tokenized_apart_and_cut_from_the_left(words, tmp_path):
    folder = run(PYTHIA, write_rows(tmp_path / "own.jsonl", OWN), tmp_path, *words)
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(PYTHIA, dtype="float32"),
        AutoTokenizer.from_pretrained(PYTHIA),
    )
    for row in folder.items:
        start = [tokenizer.bos_token_id] * ("--add-bos" in words) + tokenizer.encode(row["ctx"])
        ends, most = [tokenizer.encode(ending) for ending in row["endings"]], 5 if "--context" in words else 99
        expected = [plain_sum(model, (start + end)[-most:], len(end)) for end in ends]
        assert row["loglikelihoods"] == pytest.approx(expected, abs=5e-3) and row["tokens"] == list(map(len, ends))
    assert folder.scores["tests"]["custom"]["truncated"] == (2 if "--context" in words else 0)


def test_picks_and_hashes_are_lm_evals(data_dir, tmp_path):
    from support.harness import differences, harness_samples

    items = run(
        PYTHIA, "small-model-board", tmp_path, "--only", "arc_easy,arc_challenge,piqa,winogrande", "--limit", 40
    ).items
    mmlu = run(PYTHIA, "small-model-board", tmp_path, "--only", "mmlu_letter,mmlu_cloze", "--limit", 12, name="mmlu")
    assert mmlu.scores["cloze_minus_letter"]["n"] == 6 and mmlu.scores["avg5"] is None
    items += mmlu.items
    assert [differences(*pair) for pair in zip(items, harness_samples(PYTHIA, items, data_dir), strict=True)] == [
        {}
    ] * 52


@pytest.fixture
def own_data(data_dir, tmp_path, monkeypatch):
    """The real ARC, PIQA and WinoGrande, beside our own items in the schemas of the other sets."""
    root = tmp_path / "data"
    for owner in ("allenai", "baber"):
        if data_dir:
            shutil.copytree(data_dir / owner, root / owner)

    def write(file, rows):
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        if file.endswith(".parquet"):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / file)
        else:
            write_rows(root / file, rows)

    story = {"activity_label": "Cooking", "ctx_a": "[header] A man boils water.", "ctx_b": "he", "label": "2"}
    story["endings"] = ["flies [title] away.", "sings.", "adds the pasta.", "sleeps."]
    write("Rowan/hellaswag/data/validation-00000-of-00001.parquet", [story | {"ind": nth} for nth in range(3)])
    sums = [{"question": f"What is {n} plus 1?", "answer": f"It is {n + 1}.\n#### {n + 1}"} for n in range(12)]
    write("openai/gsm8k/main/train-00000-of-00001.parquet", sums[:8])
    write("openai/gsm8k/main/test-00000-of-00001.parquet", sums[8:])
    weights = {"category_weight": 1.5, "difficulty_weight": 2, "item_elo": 900}
    files = {
        "arithmark_2": [
            row | {"metadata": {"operator_count": n, "difficulty": "easy"}} for n, row in enumerate(OWN, 1)
        ],
        "arithmark_3": [row | {"activity_label": "sums", "ind": n} for n, row in enumerate(OWN)],
        "base_bench": [
            {"context": row["ctx"], "continuations": row["endings"], "label": row["label"], "category": "sense"}
            | weights
            for row in OWN
        ],
    }
    for test, rows in files.items():
        source = option_files.SOURCES[test]
        write(f"{source.dataset}/{source.file}", rows)
        monkeypatch.setitem(option_files.SOURCES, test, replace(source, sha256=None))
    monkeypatch.setenv("DEVICEMARK_DATA_DIR", str(root))
    return root


def test_hellaswag_and_gsm8k_follow_lm_eval_on_items_of_our_own(own_data, tmp_path):
    from support.harness import differences, harness_samples

    folder = run(PYTHIA, "small-model-board", tmp_path, "--only", "hellaswag,gsm8k")
    samples = harness_samples(PYTHIA, folder.items, own_data)
    assert [differences(*pair) for pair in zip(folder.items, samples, strict=True)] == [{}] * 7
    assert "the file of hellaswag has 3 items, not 10,042" in deviations(folder)


def test_arithmark_and_base_bench_have_their_own_rules(own_data, tmp_path):
    two, three, base = (run(PYTHIA, name, tmp_path, name=name) for name in ("arithmark-2", "arithmark-3", "base-bench"))
    assert list(two.scores["tests"]["arithmark_2"]["by"]["operator_count"]) == ["1", "2", "3"]
    assert all(row["correct"] == (row["pred"] == row["label"]) for row in two.items)
    for row in three.items + base.items:
        means = [total / count for total, count in zip(row["loglikelihoods"], row["tokens"], strict=True)]
        assert row["correct"] == (means.index(max(means)) == row["label"])
    test = base.scores["tests"]["base_bench"]
    assert test["elo"] == test["by"]["category"]["sense"]["elo"] and test["weighted_acc"] == test["acc_norm"]


def test_the_index_needs_its_whole_suite(own_data, tmp_path):
    assert run(PYTHIA, "open-slm", tmp_path, "--limit", 20).scores["index"]["ci"]
    assert run(PYTHIA, "open-slm", tmp_path, "--only", "hellaswag", name="part").scores["index"] is None
    (own_data / "Rowan/hellaswag/data/validation-00000-of-00001.parquet").write_text("torn")
    assert "No data for hellaswag" in refusal("run", "--model", "no/such-model", "--battery", "open-slm")


def test_the_boards_tables_hold_no_text(own_data, thinkers, tmp_path):
    words = ["--only", "arc_easy,arc_challenge,hellaswag,piqa,winogrande", "--limit", 20]
    runs = [
        run(PYTHIA, "small-model-board", tmp_path, *words),
        run(thinkers / "never", "small-model-board", tmp_path, *words, name="b"),
    ]
    devicemark("export", *(one.path for one in runs), "--tables", "--no-item-rows", "never", "--out", tmp_path)
    scores, items, models = (
        pyarrow.parquet.read_table(tmp_path / f"{name}.parquet").to_pydict() for name in ("scores", "items", "models")
    )
    assert scores["model"] == [PYTHIA] * 20 and items["doc_hash"] == [row["doc_hash"] for row in runs[0].items]
    assert models["per_item_rows"] == [True, False] and models["avg5"][0] == round(100 * runs[0].scores["avg5"], 2)
    assert not {"ctx", "endings"} & {*scores, *items}


def test_a_run_resumes_and_the_other_commands_take_its_folder(thinkers, tmp_path):
    folder = run(thinkers / "never", "arith-fresh", tmp_path, "--limit", 150)
    whole = (folder.path / "items.jsonl").read_bytes()
    write_rows(folder.path / "journal.jsonl", read_rows(folder.path / "journal.jsonl")[:37])
    (folder.path / "scores.json").unlink()
    assert run(thinkers / "never", "arith-fresh", tmp_path, "--limit", 150).setup["resumed_items"] == 37
    assert (folder.path / "items.jsonl").read_bytes() == whole
    assert "not ArithMark" in (folder.path / "README.md").read_text()
    devicemark("export", folder.path, "--no-text", "--out", tmp_path / "bare")
    devicemark("verify", folder.path, tmp_path / "bare/run")
    devicemark("board", folder.path, "--out", tmp_path / "site")
    devicemark("upload", folder.path, "--repo", "a/b", "--dry-run")
    assert as_json("compare", folder.path, tmp_path / "bare/run")["composite"]["difference"] == 0
    tamper(folder.path, lambda rows: rows[0].update(label=rows[0]["label"] ^ 1))
    assert "`label` is not the data set's" in devicemark("verify", folder.path, code=1).stdout


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        (["--battery", "small-model-board", "--only", "arc"], "arc_easy, arc_challenge"),
        (["--battery", "arith-fresh", "--thinking", "on"], "does not apply"),
        (["--battery", "arith-fresh", "--context", 10**6], "Lower it"),
    ],
)
def test_a_bad_command_is_refused(words, cure, thinkers, tmp_path):
    assert cure in refusal("run", "--model", thinkers / "never", "--out", tmp_path, *words)


def test_float32_is_the_default_where_bfloat16_is_faster_and_another_dtype_is_noted(thinkers, tmp_path, monkeypatch):
    def as_on_a_gpu(wanted, *_):
        return "bfloat16" if wanted in (None, "auto") else wanted

    monkeypatch.setattr("devicemark.runtimes.transformers.pick_dtype", as_on_a_gpu)
    battery = write_rows(tmp_path / "own.jsonl", OWN)
    usual = run(thinkers / "plain", battery, tmp_path).setup
    assert (usual["dtype"], usual["notices"]) == ("float32", [])
    rounded = run(thinkers / "plain", battery, tmp_path, "--dtype", "bfloat16", name="rounded")
    assert "bfloat16" in rounded.setup["notices"][0]
    assert "changes close picks" in (rounded.path / "README.md").read_text()
    assert api.verify(rounded, battery=battery)["status"] == "sound"
