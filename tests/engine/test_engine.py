import contextlib
import random
from types import SimpleNamespace

import pytest
import torch
from support.architectures import ARCHITECTURES, MAMBA_1, VOCABULARY, generate, tiny_model
from support.generating import generated_ids

from devicemark import DevicemarkError, RunStopped
from devicemark.core.events import all_replies
from devicemark.core.request import TokenRequest
from devicemark.core.sampler import draw
from devicemark.core.sampling import Draws, Sampling
from devicemark.engine import batched_attention, recurrent, scheduler
from devicemark.engine.cache import Cache
from devicemark.engine.drafts import Drafter, Numerals
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.loading import load_model, pick_dtype
from devicemark.engine.memory import device_bytes

CAP, STOP = 40, frozenset({2, 3})
_rng = random.Random(0)
PROMPTS = [[*range(10, 19), *(_rng.randrange(4, VOCABULARY) for _ in range(n))] for n in (1, 26, 4, 13, 45, 2, 9)]


def replies_of(engine, prompts=PROMPTS):
    return generated_ids(engine, prompts, CAP, STOP)


def expected_of(name):
    model = tiny_model(name)
    return [generate(model, prompt, CAP, STOP) for prompt in PROMPTS]


def draft_the_truth_with_errors(monkeypatch, expected, prompts=PROMPTS):
    """A random model seldom repeats itself, so its drafts are taken from the right replies, and some are spoiled."""
    whole, rng = [prompt + reply for prompt, reply in zip(prompts, expected, strict=True)], random.Random(0)

    class Oracle:
        def __init__(self, tokens, _):
            self.tokens = list(tokens)
            self.add = self.tokens.append

        def propose(self, most, cheap):
            truth = next((one for one in whole if one[: len(self.tokens)] == self.tokens), [])
            return [token if rng.random() < 0.85 else 5 for token in truth[len(self.tokens) :][: min(most, 12)]]

    monkeypatch.setattr(scheduler, "Drafter", Oracle)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in ("llama", "lfm2") else pytest.mark.slow) for name in ARCHITECTURES]
)
def test_replies_equal_those_of_generate_on_the_cpu_and_the_gpu_code_paths(name, monkeypatch):
    expected, path = expected_of(name), ARCHITECTURES[name][2]
    assert len({tuple(reply) for reply in expected}) > 3, "the model must heed its prompt"
    draft_the_truth_with_errors(monkeypatch, expected)
    for way, options in {
        "compiled": {},
        "in place": {"kernels": False},
        "batched": {"batched_attention": True},
    }.items():
        engine = Engine(lambda: tiny_model(name), EngineOptions(batch_size=3, **options))
        assert engine.describe()["path"] == path, engine.describe()
        assert engine.describe().get("attention", way) == way, engine.describe()
        assert replies_of(engine) == expected
        if path != "plain":
            assert engine.counts.most_sequences == 3
        if path == "packed" or (path, way) == ("packed-recurrent", "compiled"):
            assert 0 < engine.counts.drafts_accepted < engine.counts.drafted


def sampled_as_generated(model, request):
    """One whole forward pass for each token, with no cache."""
    reply = []
    while not (reply and request.is_finished(reply)):
        with torch.inference_mode():
            logits = model(torch.tensor([request.prompt + reply])).logits[0, -1].numpy()
        reply.append(draw(logits, request.draws, len(reply)))
    return reply


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {}),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [("llama", {"plain": True}), ("lfm2", {})]),
    ],
)
def test_samples_depend_neither_on_the_batch_nor_on_drafts(name, options, monkeypatch):
    sampling, model = Sampling(temperature=0.7, top_p=0.9), tiny_model(name)
    asked = [(prompt, Draws(sampling, str((prompt, sample)))) for prompt in PROMPTS[:4] for sample in range(8)]
    requests = [TokenRequest(prompt, 12, STOP, draws=draws) for prompt, draws in asked]
    expected = [sampled_as_generated(model, request) for request in requests]
    assert len(set(map(tuple, expected))) > 24

    def run(batch_size):
        engine = Engine(lambda: tiny_model(name), EngineOptions(batch_size=batch_size, **options))
        assert [reply.token_ids for reply in all_replies(requests, engine.generate(requests))] == expected
        return engine.counts

    monkeypatch.setattr(Drafter, "propose", lambda *_, **__: [])
    run(1)
    assert run(32).most_sequences == 32 or options
    if not options:
        draft_the_truth_with_errors(monkeypatch, expected, [prompt for prompt, _ in asked])
        assert run(4).drafts_accepted > 0


def test_the_gpu_path_makes_a_handful_of_attention_calls_however_many_sequences_run(monkeypatch):
    engine = Engine(lambda: tiny_model("llama"), EngineOptions(batched_attention=True))
    calls, real = [], batched_attention.scaled_dot_product_attention
    monkeypatch.setattr(
        batched_attention, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or real(*a, **k)
    )
    assert replies_of(engine, PROMPTS * 6) == expected_of("llama") * 6
    assert engine.counts.most_sequences == 42
    assert 0 < len(calls) <= 3 * engine.model.config.num_hidden_layers * (engine.counts.steps + 1)


@pytest.mark.parametrize("name", ["llama", "gemma4", "qwen3.5", "lfm2", "granite4-h", "nemotron-h"])
@pytest.mark.parametrize("batched", [False, True])
def test_bfloat16_takes_the_fast_path_and_chooses_as_float32_does_but_for_rounding(name, batched):
    engine = Engine(lambda: tiny_model(name).bfloat16(), EngineOptions(batched_attention=batched))
    assert engine.describe()["path"] == ARCHITECTURES[name][2]
    exact, shortfalls = tiny_model(name).bfloat16().float(), []
    for prompt, reply in zip(PROMPTS, replies_of(engine), strict=True):
        logits = exact(torch.tensor([prompt + reply[:-1]])).logits[0, len(prompt) - 1 :]
        shortfalls += ((logits.amax(-1) - logits[range(len(reply)), reply]) / logits.std(-1)).tolist()
    assert len(shortfalls) > 50 and sum(shortfalls) / len(shortfalls) < 0.02


@pytest.mark.parametrize("name", MAMBA_1)
def test_a_scan_that_takes_no_initial_state_gets_the_plain_path_in_bfloat16(name):
    assert Engine(lambda: tiny_model(name).bfloat16(), EngineOptions()).describe()["path"] == "plain"


@pytest.mark.parametrize("kind", ["conv_states", "recurrent_states"])
def test_one_dropped_state_fails_the_self_check_however_small_its_effect(kind, monkeypatch):
    load = recurrent.Recurrence._load

    def drop(self, state, layer, rows):
        load(self, state, layer, rows)
        if layer == 2:
            getattr(state, kind)[0].zero_()

    def quiet_model():
        model = tiny_model("granite4-h").bfloat16()
        model.model.layers[2].mamba.out_proj.weight.mul_(1e-3)
        return model

    monkeypatch.setattr(recurrent.Recurrence, "_load", drop)
    assert "stored state" in Engine(quiet_model, EngineOptions(batched_attention=True)).describe()["reason"]


def test_gemma4_as_it_ships_with_its_towers_takes_the_fast_path(tmp_path):
    tiny_model("gemma4-towers").save_pretrained(tmp_path)
    engine = Engine(lambda: load_model(str(tmp_path), {}, "float32", torch.device("cpu")), EngineOptions())
    assert engine.model.model.audio_tower and engine.describe()["path"] == "packed"
    assert replies_of(engine) == expected_of("gemma4-towers")


def test_the_chosen_gpu_is_asked_for_its_dtype_and_its_memory(monkeypatch):
    current = [0]

    @contextlib.contextmanager
    def select(device):
        current.append(device.index)
        yield
        current.pop()

    monkeypatch.setattr(torch.cuda, "device", select)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: current[-1] == 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda gpu: SimpleNamespace(total_memory=8 << gpu.index))
    gpus = [torch.device("cuda", index) for index in (0, 1)]
    assert [pick_dtype(None, gpu, 1e9) for gpu in gpus] == ["float32", "bfloat16"]
    assert [device_bytes(gpu) for gpu in gpus] == [8, 16]


def test_mamba2_with_bounds_on_its_time_step_gives_the_replies_of_generate(monkeypatch):
    def load():
        model = tiny_model("granite4-h")
        for layer in model.model.layers[::2]:
            layer.mamba.time_step_limit = (0.01, 0.1)
            layer.mamba.A_log.fill_(-2)
        return model

    expected = [generate(load(), prompt, CAP, STOP) for prompt in PROMPTS]
    draft_the_truth_with_errors(monkeypatch, expected)
    engine = Engine(load, EngineOptions())
    assert replies_of(engine) == expected and engine.counts.drafted == 0


def test_the_plain_switch_gives_the_same_replies():
    engine = Engine(lambda: tiny_model("llama"), EngineOptions(plain=True, batch_size=4))
    assert engine.describe() == {"path": "plain", "reason": "asked for", "batch_size": 4}
    assert replies_of(engine) == expected_of("llama")


def test_a_model_that_mixes_tokens_in_a_way_of_its_own_fails_the_self_check():
    def load():
        model = tiny_model("llama")
        model.model.norm.register_forward_hook(lambda _, __, hidden: hidden.cumsum(1))
        return model

    assert "differ from those of its plain forward pass" in Engine(load, EngineOptions()).describe()["reason"]


def test_a_tiny_memory_budget_changes_no_reply(monkeypatch):
    monkeypatch.setattr(scheduler, "_GROWTH", 4)
    engine = Engine(lambda: tiny_model("llama"), EngineOptions(cache_bytes=80_000))
    assert replies_of(engine) == expected_of("llama")
    assert 1 < engine.counts.most_sequences < len(PROMPTS)


@pytest.mark.parametrize("name", ["llama", "lfm2", "bloom"])
def test_out_of_memory_shrinks_the_batch_and_changes_no_reply(name):
    engine, passes = Engine(lambda: tiny_model(name), EngineOptions()), []

    def run_out_twice(*_):
        passes.append(1)
        if len(passes) in (6, 15):
            raise torch.OutOfMemoryError("CUDA out of memory")

    engine.model.register_forward_hook(run_out_twice)
    assert replies_of(engine) == expected_of(name)
    assert engine.describe().get("batch_size") == 2 or engine.describe()["limits"]["sequences"] < 3


def test_out_of_memory_with_one_sequence_stops_the_run():
    def run_out(*_):
        raise MemoryError

    engine = Engine(lambda: tiny_model("llama"), EngineOptions())
    engine.model.register_forward_hook(run_out)
    with pytest.raises(RunStopped, match="Out of memory"):
        replies_of(engine)


@pytest.mark.parametrize("plain", [False, True])
def test_nan_logits_are_an_error_and_never_a_reply(plain):
    engine = Engine(lambda: tiny_model("llama"), EngineOptions(plain=plain))
    engine.model.get_input_embeddings().weight[PROMPTS[1][-1]] = float("nan")
    with pytest.raises(DevicemarkError, match="NaN"):
        replies_of(engine)


def test_no_slot_moves_where_each_has_room_to_reach_the_cap(monkeypatch):
    monkeypatch.setattr(scheduler, "_GROWTH", 4)
    engine, moved = Engine(lambda: tiny_model("llama"), EngineOptions(batch_size=2)), []
    move = Cache._move
    monkeypatch.setattr(Cache, "_move", lambda cache, slot, to: moved.append(slot.size) or move(cache, slot, to))
    assert replies_of(engine) == expected_of("llama") and not any(moved)


@pytest.mark.parametrize("spread", [False, True])
def test_slots_keep_their_contents_as_they_grow_and_move(spread):
    rng, cache, marks = random.Random(0), Cache(200, 8, spread), {}
    for mark in range(1, 1500):
        if marks and (len(marks) == 8 or cache.free < 12 or rng.random() < 0.1):
            cache.close(gone := rng.choice(list(marks)))
            del marks[gone]
            continue
        if marks and rng.random() < 0.7:
            slot = rng.choice(list(marks))
            cache.grow(slot, slot.size + rng.randint(1, 12))
        else:
            marks[slot := cache.open(rng.randint(1, 12))] = []
        new = torch.arange(len(marks[slot]), slot.size)
        cache.write(0, slot.start + new, *[torch.full((1, len(new), 1), float(mark))] * 2)
        marks[slot] += [mark] * len(new)
        for held, expected in marks.items():
            assert cache.keys_and_values[0][0][0, held.start : held.start + held.size, 0].tolist() == expected


def test_a_draft_carries_a_counter_on():
    numerals = Numerals({ord(digit): digit for digit in "0123456789"}, lambda text: list(text.encode()))
    text = "".join(f"Step {number}: think again.\n" for number in range(88, 99))
    draft = Drafter(list(text.encode()), numerals).propose(40, cheap=False)
    assert bytes(draft).decode().startswith("Step 99: think again.\nStep 100: think")


def test_a_draft_carries_a_result_into_the_next_lap_and_stops_at_a_number_that_it_cannot_know():
    numerals = Numerals({ord(digit): digit for digit in "0123456789"}, lambda text: list(text.encode()))
    text = "".join(f"{new}.\nNow take {new} and get " for new in (17, 402, 95, 3318, 260, 71)) + "888."
    assert bytes(Drafter(list(text.encode()), numerals).propose(40, cheap=True)) == b"\nNow take 888 and get "


def test_text_that_never_repeats_gets_no_draft():
    assert Drafter(list(range(200)), Numerals()).propose(40, cheap=True) == []


def test_closing_a_slot_leaves_its_neighbours_keys():
    cache = Cache(3000, 3)
    slots = [cache.open(size) for size in (1001, 998, 1001)]
    keys, _ = (tensor.fill_(1) for tensor in cache.layer_tensors(0, 2, (24, 24), torch.float32, torch.device("cpu")))
    cache.close(slots[1])
    assert keys[:, :1001].eq(1).all() and keys[:, 1999:].eq(1).all()
