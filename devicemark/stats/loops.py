"""Whether a reply ends in a loop. docs/comparing.md says how often this errs."""

import re

# In characters. The tail is the text's last third, within these bounds.
_SHORTEST_TAIL, _LONGEST_TAIL = 250, 1500
_PIECE = 32
_PIECES = 50
_SHARE_REPEATED = 0.9


def ends_in_a_loop(text: str) -> bool:
    return share_repeated(text) >= _SHARE_REPEATED


def share_repeated(text: str) -> float:
    """Of the pieces of the text's tail, those that had been written before."""
    # A loop may count as it goes: "41. Check again. 42. Check again." An endless number stays long.
    text = re.sub(r"\d{1,4}", "0", text)
    tail = min(max(len(text) // 3, _SHORTEST_TAIL), _LONGEST_TAIL)
    if len(text) <= tail:
        return 0.0
    starts = range(len(text) - _PIECE, len(text) - tail, -((tail - _PIECE) // _PIECES))
    return sum(text.find(text[start : start + _PIECE]) < start for start in starts) / len(starts)
