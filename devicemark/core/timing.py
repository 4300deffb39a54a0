"""When a reply's tokens came on a device, and what state the device was in."""

from itertools import pairwise

from devicemark.core.record import Count, Number, Record

# Pairs of a token count and the seconds by which so many had come. It runs from the first token to the last.
Timeline = list[tuple[int, float]]


class Readings(Record):
    """One that the device does not give is absent."""

    # The hottest sensor on its processors.
    processor_c: Number | None = None
    skin_c: Number | None = None
    battery_c: Number | None = None
    # Android's, from 0 to 6.
    thermal_status: Count | None = None
    # Whether some core's top frequency is held below what it can reach.
    throttled: bool | None = None
    awake: bool | None = None
    # Of the runtime, since it started.
    peak_memory_mb: Count | None = None


def seconds_at(timeline: Timeline, tokens: int) -> float:
    for (before, start), (after, end) in pairwise(timeline):
        if before < tokens < after:
            return round(start + (end - start) * (tokens - before) / (after - before), 3)
    return next((seconds for count, seconds in timeline if count >= tokens), timeline[-1][1])


def continued(earlier: Timeline, kept: int, later: Timeline, prompt_tokens: int) -> Timeline:
    """One reply's timeline, from a request that continued the first `kept` tokens of an earlier one.

    That request computed the prompt and those tokens again, which an app would not. Only the share of its prefill that
    went to new tokens, such as a closing marker, is counted, and at least one step.
    """
    (first, prefill), (last, end) = later[0], later[-1]
    inserted = prefill * (first - 1 - kept) / (prompt_tokens + first - 1)
    step = (end - prefill) / max(1, last - first)
    shift = seconds_at(earlier, kept) + max(inserted, step) - prefill
    start = [*(point for point in earlier if point[0] < kept), (kept, seconds_at(earlier, kept))]
    return start + [(count, round(seconds + shift, 3)) for count, seconds in later]
