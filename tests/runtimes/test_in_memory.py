"""A model in memory is evaluated in the middle of its training, and is left exactly as it was."""

import copy
import random

import numpy
import pytest
import torch
import transformers
from support.commands import write_rows
from support.tuning import CAP, QUESTIONS, generated, lessons, load, lora, replies, shaken

import devicemark as api
from devicemark.engine.model_copy import inference_copy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


@pytest.fixture
def asked(tmp_path):
    return {"battery": write_rows(tmp_path / "two.jsonl", QUESTIONS), "max_tokens": CAP, "out": tmp_path / "runs"}


def state(model, tokenizer):
    """Every attribute of every module, and all else that training depends on."""

    def of(value):
        if isinstance(value, torch.Tensor):
            content = value.data_ptr(), value.dtype, value.requires_grad, value._version, value.tolist()
            return id(value), content, of(value.grad)
        if isinstance(value, dict):
            return {name: of(entry) for name, entry in value.items()}
        if isinstance(value, transformers.PreTrainedConfig | transformers.GenerationConfig):
            return id(value), copy.deepcopy(vars(value))
        return copy.copy(value) if isinstance(value, list | set) else value

    return {
        "modules": {name: of(vars(module)) for name, module in model.named_modules()},
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
        "random": (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "torch": (torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()),
        "autocast": torch.is_autocast_enabled("cpu"),
        "library": (transformers.logging.is_progress_bar_enabled(), transformers.models.llama.modeling_llama.__dict__),
    }


@pytest.mark.slow
def test_a_lora_is_evaluated_in_memory_and_from_its_checkpoints_and_trains_on_to_the_same_weights(
    thinkers, asked, tmp_path
):
    runs = {}

    class Evaluate(transformers.TrainerCallback):
        def on_save(self, arguments, progress, control, model, processing_class, **_):
            runs[progress.global_step] = api.run(model, tokenizer=processing_class, name="tuned", **asked)

    def train(out, callbacks):
        model, tokenizer = load(thinkers / "plain")
        settings = {"max_steps": 12, "save_steps": 4, "learning_rate": 0.02, "activation_checkpointing": True}
        settings |= {"neftune_noise_alpha": 0.1, "use_cpu": True, "report_to": "none", "disable_tqdm": True}
        trainer = transformers.Trainer(
            shaken(model, lora(lora_dropout=0.1), spread=0),
            transformers.TrainingArguments(out, **settings),
            transformers.DataCollatorForSeq2Seq(tokenizer),
            lessons(tokenizer),
            processing_class=tokenizer,
            callbacks=callbacks,
        )
        trainer.train()
        return trainer.model.state_dict()

    watched, alone = train(tmp_path / "watched", [Evaluate()]), train(tmp_path / "alone", [])
    assert all(torch.equal(watched[name], alone[name]) for name in alone)
    for step, run in runs.items():
        assert replies(run) == replies(api.run(tmp_path / f"watched/checkpoint-{step}", **asked))
        assert (run.config.model, run.setup["resumed_items"], run.setup["runtime"]["attention"]) == (
            "tuned",
            0,
            "compiled",
        )
    assert runs[12].name == "tuned" and len({run.path for run in runs.values()}) == 3
    assert [row["answer"] for row in runs[12].items] == ["\\boxed{B}"] * 2
    assert api.verify(runs[12].path, battery=asked["battery"])["status"] == "sound"


@pytest.mark.parametrize(
    ("stored", "tuned", "options"),
    [
        (torch.float32, False, {}),
        (torch.float32, True, {"dtype": "bfloat16"}),
        (torch.bfloat16, True, {"plain": True}),
        (torch.bfloat16, False, {"battery": "arith-fresh", "limit": 2, "max_tokens": None}),
    ],
)
def test_it_is_left_as_it_was_even_when_the_run_is_interrupted(stored, tuned, options, thinkers, asked, monkeypatch):
    model, tokenizer = load(thinkers / "plain", dtype=stored, attn_implementation="eager")
    model = shaken(model, lora(lora_dropout=0.5, modules_to_save=["norm"])) if tuned else model
    model.activation_checkpointing_enable()
    model.train().get_input_embeddings().eval()
    # A step writes to weights that are still mapped from their file.
    ids = torch.tensor([lessons(tokenizer)[0]["input_ids"]])
    model(input_ids=ids, labels=ids).loss.backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    tokenizer(["pad", "and cut"], padding=True, truncation=True, max_length=3)
    # As if the process were allowed fewer cores than torch uses.
    monkeypatch.setattr("devicemark.runtimes.transformers.allowed_cores", lambda: 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)

    def interrupt(*_):
        raise KeyboardInterrupt

    try:
        with torch.autocast("cpu"):
            before = state(model, tokenizer)
            with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
                patched.setattr("devicemark.store.journal.append", interrupt)
                api.run(model, tokenizer=tokenizer, **asked | options)
            assert state(model, tokenizer) == before
            run = api.run(model, tokenizer=tokenizer, **asked | options)
            assert state(model, tokenizer) == before
    finally:
        torch.set_num_threads(threads)
    assert (run.config.model, len(run.items)) == ("plain-in-memory", 2)


def test_the_same_name_gives_old_replies_only_for_the_same_model(thinkers, asked):
    model, tokenizer = load(thinkers / "plain")
    model = shaken(model, lora(modules_to_save=["lm_head"]))

    def evaluate():
        run = api.run(model, tokenizer=tokenizer, name="same", **asked)
        assert replies(run) == generated(model, tokenizer)
        return run.setup["model_sha256"]

    first = evaluate()
    with model.disable_adapter():
        without = evaluate()
    assert evaluate() == first
    next(module for module in model.modules() if "lora_A" in module._modules).scale_layer(3)
    scaled = evaluate()
    tokenizer.chat_template += "?"
    assert len({first, without, scaled, evaluate()}) == 4


def test_wrappers_and_replaced_methods_are_seen_through_and_hooks_are_told_of(thinkers, asked):
    model, tokenizer = load(thinkers / "plain")
    expected = generated(model, tokenizer)
    model.forward = model.model.layers[0].mlp.forward = lambda *_, **__: pytest.fail("the model itself was called")
    model.lm_head.register_forward_hook(model.forward)
    with pytest.warns(UserWarning, match="hooks, such as that on lm_head"):
        run = api.run(torch.compile(torch.nn.DataParallel(model), backend="eager"), tokenizer=tokenizer, **asked)
    assert replies(run) == expected


def test_a_twin_that_shares_weights_as_on_a_gpu_writes_to_none(thinkers):
    model, tokenizer = load(thinkers / "plain")
    model = shaken(model, lora(target_modules=["q_proj"]))
    model.merge_adapter()
    model.disable_adapter_layers()
    before = state(model, tokenizer)
    twin = inference_copy(model, torch.float32, torch.device("cpu"), shares=True)
    twin(input_ids=torch.tensor([[1, 2]]))
    assert twin.lm_head.weight.data_ptr() == model.lm_head.weight.data_ptr() and state(model, tokenizer) == before


def test_bad_input_is_refused(thinkers, asked):
    model, tokenizer = load(thinkers / "plain")
    with torch.device("meta"):
        empty = type(model)(model.config)
    for given, options, said in [
        (model, {"tokenizer": None}, "needs its tokenizer"),
        (model, {"backend": "mlx"}, "--backend does not apply"),
        (model, {"revision": "main"}, "--revision does not apply"),
        (model.model, {}, "LlamaModel cannot be run"),
        ([thinkers / "plain"], {}, "is a list"),
        (empty, {}, "offloaded"),
        (thinkers / "plain", {}, "goes with a model in memory"),
    ]:
        with pytest.raises(api.DevicemarkError, match=said):
            api.run(given, **{"tokenizer": tokenizer} | asked | options)
    assert not asked["out"].exists()
