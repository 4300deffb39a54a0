"""Whether replies that were asked again show other weights, or only a server's rounding.

Batching and prefix caches change the rounding, which reverses near ties. `tools/measure_repeats.py` gives the figures
that the allowances are set by.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from devicemark.chat.families import KNOWN_MARKERS
from devicemark.core.reply import Reply

# One difference is allowed in this many tokens: on a server that has repeated itself exactly, and on any other.
_TOKENS_IF_EXACT, _TOKENS_IF_ROUGH = 250, 20
# A few replies may all differ early by chance.
_SPARE_DIFFERENCES = 3
_MARKERS = [marker.strip() for markers in KNOWN_MARKERS for marker in (markers.open, markers.close)]
_MARKER_OR_SPACE = re.compile("|".join([*map(re.escape, _MARKERS), r"\s"]))
# A cap may fall inside a marker or a character.
_CUT_SHORT = re.compile(r"(?:[<\[◁][^>\]▷]{0,24}|\ufffd+)\Z")


@dataclass(frozen=True)
class Repeat:
    """One reply, and each time that it was asked again."""

    first: Reply
    again: Sequence[Reply]
    # How many of its tokens were forced.
    prefilled: int = 0

    @property
    def differs(self) -> bool:
        return _first_difference(self.first, self.again[0]) is not None

    @property
    def differs_every_time(self) -> bool:
        """In the same place and the same way. Rounding seldom does that."""
        place = _first_difference(self.first, self.again[0])
        others = (_first_difference(self.again[0], other) for other in self.again[1:])
        return place is not None and all(other is None or other > place for other in others)

    @property
    def tokens_alike(self) -> float:
        content, place = _content(self.again[0]), _first_difference(self.first, self.again[0])
        tokens = self.again[0].generated_tokens or len(content) / 4
        return max(0, (tokens if place is None else tokens * place / max(len(content), 1)) - self.prefilled)


def shows_other_weights(repeats: Sequence[Repeat], is_exact: bool) -> bool:
    """`repeats` are in the order in which they were first written."""
    steady, unsteady, tokens = _count(repeats)
    if is_exact and not unsteady and steady > tokens / _TOKENS_IF_EXACT:
        return True
    # Weights that changed in mid-run wrote only the first replies, or only the last.
    third, spare = len(repeats) // 3 + 1, min(_SPARE_DIFFERENCES, len(repeats) / 2)
    counts = map(_count, (repeats, repeats[:third], repeats[-third:]))
    return any(steady > spare + tokens / _TOKENS_IF_ROUGH for steady, _, tokens in counts)


def shows_anything(reply: Reply) -> bool:
    """A server that hides thoughts returns nothing of a reply's opening."""
    return bool(_content(reply)) or not reply.capped


def _count(repeats: Sequence[Repeat]) -> tuple[int, int, float]:
    steady = sum(one.differs_every_time for one in repeats)
    return steady, sum(one.differs for one in repeats) - steady, sum(one.tokens_alike for one in repeats)


def _first_difference(one: Reply, other: Reply) -> int | None:
    """None if they are alike as far as their caps let both go."""
    ours, theirs = _content(one), _content(other)
    place = len(os.path.commonprefix([ours, theirs]))
    has_cap_ended = (one.capped and place == len(ours)) or (other.capped and place == len(theirs))
    return None if ours == theirs or has_cap_ended else place


def _content(reply: Reply) -> Any:
    """Token ids, or else text without the markers and spaces, which a server treats otherwise in a cut reply."""
    if reply.token_ids:
        return reply.token_ids
    text = _MARKER_OR_SPACE.sub("", "".join(filter(None, (reply.thinking, reply.answer, reply.text))))
    return _CUT_SHORT.sub("", text) if reply.capped else text
