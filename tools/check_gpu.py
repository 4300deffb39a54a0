"""Check the engine's GPU path against generate(), and time the two at real sizes.

    python tools/check_gpu.py
    python tools/check_gpu.py --device cpu --shapes tiny --mean-length 20

It needs only torch, transformers and pydantic, with psutil on a Mac, and no network. Exit 1 means that a check failed.
"""

import argparse
import contextlib
import gc
import random
import sys
import time
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]


import torch  # noqa: E402
import transformers  # noqa: E402
from support import architectures  # noqa: E402

from devicemark.core.events import Finished, all_replies  # noqa: E402
from devicemark.core.request import TokenRequest  # noqa: E402
from devicemark.engine.engine import Engine, EngineOptions  # noqa: E402
from devicemark.engine.flash_attention import Heads, flash_is_usable  # noqa: E402
from devicemark.support.errors import first_line  # noqa: E402
from tools import shaped_model  # noqa: E402

TINY_PROMPT_LENGTHS = (3, 9, 40, 17, 290)
TINY_REPLY_LENGTH = 16
CPU_CACHE_BYTES = 2**30
# The most that bfloat16's choices may lie below float32's on average, in standard deviations of the logits.
ROUNDING = 0.1


class Failure(Exception):
    pass


def start_engine(load, device: torch.device, batch_size: int | None = None) -> Engine:
    cache_bytes = CPU_CACHE_BYTES if device.type == "cpu" else None
    return Engine(load, EngineOptions(batch_size, cache_bytes, batched_attention=True))


def check_architecture(name: str, device: torch.device) -> str:
    """In float32 every token must be generate()'s. In bfloat16, which has its own kernels, only rounding may differ."""
    rng = random.Random(0)
    prompts = [rng.choices(range(3, architectures.VOCABULARY), k=length) for length in TINY_PROMPT_LENGTHS]
    reference, replies = architectures.tiny_model(name).to(device), {}
    for dtype in (torch.float32, torch.bfloat16):
        engine = start_engine(lambda dtype=dtype: architectures.tiny_model(name).to(device, dtype), device, 3)
        if (path := engine.describe()["path"]) != architectures.ARCHITECTURES[name][2]:
            raise Failure(f"in {dtype} it takes the {path} path: {engine.describe().get('reason')}")
        requests = [TokenRequest(prompt, TINY_REPLY_LENGTH) for prompt in prompts]
        replies[dtype] = [reply.token_ids for reply in all_replies(requests, engine.generate(requests))]
    exact = "exact in float32"
    for prompt, reply in zip(prompts, replies[torch.float32], strict=True):
        if [reply] != generate(reference, [prompt], TINY_REPLY_LENGTH, None):
            # In transformers 5.17, generate() departs from Phi-3's own forward pass where its rotation changes.
            if reply != greedy_without_cache(reference, prompt):
                raise Failure("in float32 its tokens are not generate()'s")
            exact = "in float32 equal to the forward pass, from which this generate() departs"
    loss = torch.cat([*map(partial(shortfall, reference), prompts, replies[torch.bfloat16])]).mean().item()
    if not loss <= ROUNDING:
        raise Failure(f"in bfloat16 its choices are {loss:.2f} standard deviations below the best")
    return f"{path}, {exact}, within {loss:.3f} in bfloat16"


def generate(model, prompts: list[list[int]], cap: int, end: int | None, **options) -> list[list[int]]:
    ids = torch.tensor(prompts, device=model.device)
    options |= {"do_sample": False, "max_new_tokens": cap, "eos_token_id": end}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[:, ids.shape[1] :].tolist()


@torch.no_grad()
def greedy_without_cache(model, prompt: list[int]) -> list[int]:
    tokens = list(prompt)
    for _ in range(TINY_REPLY_LENGTH):
        tokens.append(model(torch.tensor([tokens], device=model.device), use_cache=False).logits[0, -1].argmax().item())
    return tokens[len(prompt) :]


@torch.no_grad()
def shortfall(model, prompt: list[int], reply: list[int]) -> torch.Tensor:
    logits = model(torch.tensor([prompt + reply[:-1]], device=model.device), use_cache=False).logits[0, -len(reply) :]
    return (logits.amax(-1) - logits[range(len(reply)), reply]) / logits.std(-1)


def time_shape(shape: str, device: torch.device, replies: int, mean_length: int, seconds: float) -> str:
    """Both get the same prompts at once, and stop after `seconds`. generate() has no padding to read."""
    rng, end = random.Random(0), shaped_model.END
    tokens = list(range(end + 1, shaped_model.SHAPES[shape]["vocab_size"]))
    paths = shaped_model.draw_paths(tokens, replies, mean_length, rng)
    prompts = [[*rng.sample(tokens, shaped_model.PROMPT_TOKENS), path[0]] for path in paths]
    expected = [[*path[1:], end] for path in paths]
    cap = max(map(len, expected))
    model = shaped_model.build_model(shape, paths, device)

    generate(model, prompts, 2, end)
    start = time.perf_counter()
    theirs = generate(model, prompts, cap, end, max_time=seconds)
    their_speed = sum(map(min, map(len, theirs), map(len, expected))) / (time.perf_counter() - start)

    engine = start_engine(lambda: model, device)
    list(engine.generate([TokenRequest(prompt, 2, frozenset([end])) for prompt in prompts]))
    due = {TokenRequest(prompt, cap, frozenset([end])): ids for prompt, ids in zip(prompts, expected, strict=True)}
    done, tokens, start = [], 0, time.perf_counter()
    with contextlib.closing(engine.generate(list(due))) as events:
        for event in events:
            if isinstance(event, Finished):
                done.append(event.reply.token_ids == due[event.request])
                continue
            tokens += event.tokens
            if time.perf_counter() - start > seconds:
                break
    speed = tokens / (time.perf_counter() - start)
    if not (done and all(done)):
        raise Failure("a reply is not the expected one" if done else f"no reply ended in {seconds:.0f} s")
    config = model.config
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    group = config.num_attention_heads // config.num_key_value_heads
    flash = flash_is_usable(Heads(model.device, model.dtype, config.num_key_value_heads, group, width, width, False))
    return (
        f"{speed:,.0f} tokens/s, generate() {their_speed:,.0f}, ratio {speed / their_speed:.2f} (bfloat16, "
        f"{engine.describe()['path']}, {'flash' if flash else 'no flash'}, {len(done)} of {replies} replies ended)"
    )


def passes(name: str, check) -> bool:
    """One failure must not cost the other checks their turn on the GPU."""
    try:
        print(f"ok      {name}: {check()}", flush=True)
    except Exception as error:
        print(f"FAILED  {name}: {type(error).__name__}: {first_line(error)}", flush=True)
        return False
    finally:
        gc.collect()
    return True


def main() -> int:
    names, shapes = list(architectures.ARCHITECTURES), list(shaped_model.SHAPES)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default=torch.accelerator.current_accelerator(True))
    parser.add_argument("--architectures", nargs="*", choices=names, default=names)
    parser.add_argument("--shapes", nargs="*", choices=shapes, default=[shape for shape in shapes if shape != "tiny"])
    parser.add_argument("--replies", type=int, default=64)
    parser.add_argument("--mean-length", type=int, default=400)
    parser.add_argument("--seconds", type=float, default=35, help="the most for each side of each timing")
    given = parser.parse_args()
    if (device := given.device) is None:
        parser.error("torch finds no GPU. --device cpu runs the same code on the processor.")
    transformers.logging.set_verbosity_error()
    # Otherwise convolutions in float32 are rounded to fewer bits.
    torch.backends.cudnn.allow_tf32 = False
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"{name}, torch {torch.__version__}, transformers {transformers.__version__}", flush=True)
    results = [passes(name, partial(check_architecture, name, device)) for name in given.architectures]
    workload = (device, given.replies, given.mean_length, given.seconds)
    results += [passes(shape, partial(time_shape, shape, *workload)) for shape in given.shapes]
    print(f"{sum(results)} of {len(results)} passed.")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
