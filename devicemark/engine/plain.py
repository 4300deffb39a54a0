"""The fallback for any architecture: transformers' `generate()` on left-padded batches."""

from collections.abc import Collection
from typing import Any

import torch

from devicemark.engine.anatomy import rope_boundary
from devicemark.engine.job import Job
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


def generate_plainly(model: Any, job: Job, batch_size: int) -> int:
    """Returns the batch size that memory allowed."""
    waiting = sorted(range(len(job.prompts)), key=lambda index: -len(job.prompts[index]))
    while waiting:
        try:
            _run_batch(model, job, waiting[:batch_size], waiting)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if batch_size == 1:
                raise no_memory_left() from error
            batch_size //= 2
    return batch_size


def _run_batch(model: Any, job: Job, batch: list[int], waiting: list[int]) -> None:
    width = max(len(job.prompts[index]) for index in batch)
    running = dict(enumerate(batch))

    def check(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        if not logits.amax(-1)[list(running)].isfinite().all():
            raise not_finite()
        return logits

    def report(ids: torch.Tensor, _: object, **__: object) -> torch.Tensor:
        job.on_tokens(len(running))
        replies = ids[:, width:].tolist()
        for row in [row for row in running if job.ends(replies[row], running[row])]:
            waiting.remove(running[row])
            job.finish(running.pop(row), replies[row])
        return ids.new_full((len(ids),), not running, dtype=torch.bool)

    prompts = [job.prompts[index] for index in batch]
    _generate(
        model, prompts, max(map(job.cap, batch)), job.stop_ids, logits_processor=[check], stopping_criteria=[report]
    )
