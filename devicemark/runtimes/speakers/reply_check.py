"""The one check of a reply's model, count and end. Whatever runtime it came from, it passes here to be journalled."""

import json

from devicemark.records import CAP_SLACK, MOST_CHARS_IN_A_TOKEN, SILENT_TOKENS, Reply
from devicemark.runtimes.speakers.seam import Request, Said
from devicemark.support.errors import RunStopped
from devicemark.support.files import MAX_ROW_CHARS

# What a row holds beside its prompt and its reply.
_ROW_OVERHEAD = 2**16


class NotAReply(Exception):
    """The runtime's fault, which must not be scored as the model's."""


class LostText(NotAReply):
    """This may pass, so it is worth asking again."""


class ModelChanged(RunStopped):
    def __init__(self, how: str) -> None:
        super().__init__(
            f"The server's model changed ({how}), and the new one's replies are not kept. "
            "Serve the first again, then give the same command."
        )


def check_reply(request: Request, said: Said, served_as: str | None) -> Reply:
    """`served_as` is the model that the server named when the run began."""
    if served_as and said.model and said.model != served_as:
        raise ModelChanged(f"from {served_as!r} to {said.model!r}")
    if passes_the_cap(said, request.cap):
        raise NotAReply(
            f"it has {fewest_tokens(said):,} tokens or more, so the server ignored the cap of {request.cap}"
        )
    _check_size(request, said)
    capped = _is_capped(said, request.cap)
    _check_text(said, capped)
    return Reply(
        *request.key,
        reply=None if said.thought else said.text,
        answer=said.text if said.thought else None,
        thinking=said.thought or None,
        generated_tokens=said.tokens,
        capped=capped,
        ended_by_runtime=(said.ended_by == "runtime" and not capped) or None,
        token_ids=said.token_ids,
        thinking_tokens=said.thinking_tokens,
    )


def fewest_tokens(said: Said) -> int:
    """With no count: every word takes a token at least."""
    return len(f"{said.thought} {said.text}".split()) if said.tokens is None else said.tokens


def passes_the_cap(said: Said, cap: int) -> bool:
    return fewest_tokens(said) > cap + CAP_SLACK


def _is_capped(said: Said, cap: int) -> bool:
    if said.ended_by != "limit":
        # Some servers say "stop" whatever happened. Only ids can show that the cap's last token was the model's end.
        return said.token_ids is None and fewest_tokens(said) >= cap
    if fewest_tokens(said) >= cap - CAP_SLACK:
        return True
    where = "with no count to show that it reached" if said.tokens is None else f"at {said.tokens} tokens, short of"
    raise NotAReply(
        f"it was cut {where} the cap of {cap}, so the server's context is too small. Give the server room for the "
        "prompt plus the cap"
    )


def _check_size(request: Request, said: Said) -> None:
    text = said.thought + said.text
    # A row holds the text, and again whatever a box in it holds.
    row_size = 2 * len(json.dumps(text)) + len(json.dumps([request.message, said.token_ids])) + _ROW_OVERHEAD
    if row_size > MAX_ROW_CHARS:
        raise NotAReply(f"it has {len(text):,} characters, which is more than a folder's row can hold")
    tokens = request.cap if said.tokens is None else said.tokens
    if said.token_ids is None and len(text) > tokens * MOST_CHARS_IN_A_TOKEN:
        raise NotAReply(f"it has {len(text):,} characters, which is more than {tokens} tokens can spell")


def _check_text(said: Said, capped: bool) -> None:
    if said.text or said.thought or said.token_ids or said.ended_by == "runtime" or (capped and said.hides_thought):
        return
    if said.tokens is None:
        raise LostText("the server returned neither text nor a count of tokens")
    if not 0 < said.tokens <= SILENT_TOKENS:
        raise LostText(f"the server counted {said.tokens} tokens, and returned no text")
