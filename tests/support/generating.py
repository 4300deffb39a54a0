"""Asking an engine or a backend for replies in token ids."""

from devicemark.core.events import all_replies
from devicemark.core.request import TokenRequest


def token_requests(prompts, cap, stop_ids=()):
    """`cap` is one for all the prompts, or a list of one for each."""
    caps = cap if isinstance(cap, list) else [cap] * len(prompts)
    return [TokenRequest(prompt, cap, frozenset(stop_ids)) for prompt, cap in zip(prompts, caps, strict=True)]


def generated_replies(backend, *asked):
    requests = token_requests(*asked)
    return all_replies(requests, backend.generate(requests))


def generated_ids(backend, *asked):
    return [reply.token_ids for reply in generated_replies(backend, *asked)]
