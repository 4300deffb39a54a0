"""The fallback for any architecture: transformers' `generate()` on left-padded batches."""

import queue
import threading
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from devicemark.core.events import Event, Events, Finished, Generated
from devicemark.core.request import TokenRequest
from devicemark.core.sampler import draw
from devicemark.engine.layout import rope_boundary
from devicemark.engine.memory import is_out_of_memory, no_memory_left
from devicemark.engine.selfcheck import agree
from devicemark.support.errors import not_finite


def _generate(model: Any, prompts: list[list[int]], new_tokens: int, stop_ids: Collection[int], **options: Any) -> Any:
    width, pad = max(map(len, prompts)), min(stop_ids, default=0)
    ids = [[pad] * (width - len(prompt)) + prompt for prompt in prompts]
    mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
    return model.generate(
        input_ids=torch.tensor(ids, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        do_sample=False,
        max_new_tokens=new_tokens,
        eos_token_id=sorted(stop_ids) or None,
        pad_token_id=pad,
        **options,
    )


def padding_is_harmless(model: Any, sequences: list[list[int]]) -> bool:
    def logits(prompts: list[list[int]]) -> torch.Tensor:
        return torch.stack(_generate(model, prompts, 2, (), output_logits=True, return_dict_in_generate=True).logits, 1)

    # With such a boundary, one long sequence would change the rotation of the whole batch.
    if rope_boundary(model):
        return False
    try:
        return agree(logits(sequences), torch.cat([logits([tokens]) for tokens in sequences]), model.dtype)
    except Exception:
        return False


def generate_plainly(
    model: Any, requests: Sequence[TokenRequest], batch_size: int
) -> Generator[Event[TokenRequest], None, int]:
    """Returns the batch size that memory allowed."""
    waiting = list(requests)
    while waiting:
        try:
            yield from _generate_batch(model, waiting[:batch_size], waiting)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if batch_size == 1:
                raise no_memory_left() from error
            batch_size //= 2
    return batch_size


def _generate_batch(model: Any, batch: list[TokenRequest], waiting: list[TokenRequest]) -> Events[TokenRequest]:
    """`generate()` runs on a thread of its own, so that each reply is yielded as it ends."""
    width, running = max(len(request.prompt) for request in batch), dict(enumerate(batch))
    events: queue.SimpleQueue[Event[TokenRequest] | None] = queue.SimpleQueue()
    abandoned = threading.Event()

    def choose(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """`generate()` takes the best logit, so a token that is drawn is made the best."""
        if not logits.amax(-1)[list(running)].isfinite().all():
            raise not_finite()
        for row, request in running.items():
            if request.draws:
                logits[row, draw(logits[row].float().cpu().numpy(), request.draws, ids.shape[1] - width)] = torch.inf
        return logits

    def report(ids: torch.Tensor, _: object, **__: object) -> torch.Tensor:
        events.put(Generated(len(running)))
        for row, reply in enumerate(ids[:, width:].tolist()):
            if row in running and running[row].is_finished(reply):
                waiting.remove(request := running.pop(row))
                events.put(Finished(request, request.reply(reply)))
        return ids.new_full((len(ids),), not running or abandoned.is_set(), dtype=torch.bool)

    def work() -> None:
        prompts, cap = [request.prompt for request in batch], max(request.max_tokens for request in batch)
        with torch.inference_mode():
            _generate(model, prompts, cap, batch[0].stop_ids, logits_processor=[choose], stopping_criteria=[report])

    with ThreadPoolExecutor(max_workers=1) as thread:
        done = thread.submit(work)
        done.add_done_callback(lambda _: events.put(None))
        try:
            while event := events.get():
                yield event
        finally:
            abandoned.set()
    done.result()
