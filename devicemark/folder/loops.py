"""Whether a reply ends in a loop. docs/comparing.md says how often this errs."""

import re

_PIECE = 32
_PIECES = 50
_TAIL = 1500
_SHARE_REPEATED = 0.9


def ends_in_a_loop(text: str) -> bool:
    """True where nearly every piece of the text's end has been written before."""
    # A loop may count as it goes: "41. Check again. 42. Check again."
    text = re.sub(r"\d+", "0", text)
    last = len(text) - _PIECE
    first = len(text) - min(len(text) // 3, _TAIL)
    if last <= first:
        return False
    starts = range(last, first, -max(1, (last - first) // _PIECES))
    repeated = sum(text.find(text[start : start + _PIECE]) < start for start in starts)
    return repeated >= _SHARE_REPEATED * len(starts)
