"""The checks that every runtime shares: that a request fits, and that a reply is valid before it is journalled."""

import json
from dataclasses import replace

from devicemark.core.protocol import CAP_SLACK, MOST_CHARS_IN_A_TOKEN, SILENT_TOKENS
from devicemark.core.reply import Reply
from devicemark.core.request import Request
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.files import MAX_ROW_CHARS

# What a line of items.jsonl holds beside its prompt and its reply.
_LINE_OVERHEAD = 2**16


class InvalidReply(Exception):
    """The runtime's fault, which must not be scored as the model's."""


class LostText(InvalidReply):
    """This may be transient, so the request is worth repeating."""


class ModelChanged(RunStopped):
    def __init__(self, how: str) -> None:
        super().__init__(
            f"The server's model changed ({how}), and the new one's replies are not kept. "
            "Serve the first again, then give the same command."
        )


def check_context(context: int | None, prompt: int, cap: int, on_server: bool, exported: bool = False) -> None:
    if context is None or prompt + cap <= context:
        return
    remedies = [f"start the server with a context of {prompt + cap:,} or more for each request"] if on_server else []
    if exported:
        remedies.append(f"export it again with a context of {prompt + cap:,} or more, as docs/phones.md shows")
    if context > prompt:
        remedies.append(f"pass --max-tokens {context - prompt} or less, which marks the run as partial")
    elif not exported:
        remedies.append("use a model with a longer context, since no --max-tokens leaves room")
    raise DevicemarkError(
        f"The context is {context:,} tokens, but the longest prompt ({prompt:,}) and the cap ({cap:,}) need "
        f"{prompt + cap:,}. Nothing is ever truncated: {', or '.join(remedies)}."
    )


def validate_reply(request: Request, reply: Reply, served_as: str | None) -> Reply:
    """Returns the reply with `capped` checked against its count. `served_as` is the model that the run began on."""
    if served_as and reply.served_model and reply.served_model != served_as:
        raise ModelChanged(f"from {served_as!r} to {reply.served_model!r}")
    cap = request.max_tokens
    if exceeds_cap(reply, cap):
        raise InvalidReply(f"it has {min_tokens(reply):,} tokens or more, so the server ignored the cap of {cap}")
    _check_size(request, reply)
    capped = _is_capped(reply, cap)
    _check_text(reply, capped)
    return replace(reply, capped=capped, ended_by_runtime=(reply.ended_by_runtime and not capped) or None)


def min_tokens(reply: Reply) -> int:
    """The count or, if there is none, a lower bound of one token for each word."""
    if reply.generated_tokens is not None:
        return reply.generated_tokens
    return len(f"{reply.thinking or ''} {reply.content}".split())


def exceeds_cap(reply: Reply, cap: int) -> bool:
    return min_tokens(reply) > cap + CAP_SLACK


def _is_capped(reply: Reply, cap: int) -> bool:
    if not reply.capped:
        # Some servers say "stop" whatever happened. Only ids can show that the cap's last token was the model's end.
        return reply.token_ids is None and min_tokens(reply) >= cap
    if min_tokens(reply) >= cap - CAP_SLACK:
        return True
    tokens = reply.generated_tokens
    where = "with no count to show that it reached" if tokens is None else f"at {tokens} tokens, short of"
    raise InvalidReply(
        f"it was cut {where} the cap of {cap}, so the server's context is too small. Give the server room for the "
        "prompt plus the cap"
    )


def _check_size(request: Request, reply: Reply) -> None:
    text = (reply.thinking or "") + reply.content
    # A line holds the text, and may hold it again as the extracted answer.
    size = 2 * len(json.dumps(text)) + len(json.dumps([request.messages[-1].content, reply.token_ids])) + _LINE_OVERHEAD
    if size > MAX_ROW_CHARS:
        raise InvalidReply(f"it has {len(text):,} characters, which is more than a folder's row can hold")
    tokens = request.max_tokens if reply.generated_tokens is None else reply.generated_tokens
    if reply.token_ids is None and len(text) > tokens * MOST_CHARS_IN_A_TOKEN:
        raise InvalidReply(f"it has {len(text):,} characters, which is more than {tokens} tokens can spell")


def _check_text(reply: Reply, capped: bool) -> None:
    if reply.content or reply.thinking or reply.token_ids or reply.ended_by_runtime:
        return
    if capped and reply.thinking_hidden:
        return
    if reply.generated_tokens is None:
        raise LostText("the server returned neither text nor a count of tokens")
    if not 0 < reply.generated_tokens <= SILENT_TOKENS:
        raise LostText(f"the server counted {reply.generated_tokens} tokens, and returned no text")
