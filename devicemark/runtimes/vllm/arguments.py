"""The flags that a user may pass on to vLLM. They size and place it, and none changes the model or its decoding."""

import argparse
import shlex
from dataclasses import dataclass

from devicemark.support.errors import DevicemarkError

# Each flag with its other names.
_Flags = tuple[tuple[str, ...], ...]
_COUNTS: _Flags = (("--data-parallel-size", "-dp"), ("--tensor-parallel-size", "-tp"))
_VALUES: _Flags = (
    *(("--gpu-memory-utilization",), ("--kv-cache-memory-bytes",), ("--max-num-batched-tokens",)),
    *(("--attention-backend",), ("--compilation-config", "-cc"), ("--kernel-config",)),
)
_SWITCHES: _Flags = (("--enforce-eager",), ("--no-enable-prefix-caching",))


@dataclass(frozen=True)
class ExtraArguments:
    words: list[str]
    replicas: int | None
    gpus_in_a_replica: int


def parse_extra(text: str) -> ExtraArguments:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for names in _COUNTS:
        parser.add_argument(*names, type=int)
    for names in _VALUES:
        parser.add_argument(*names)
    for names in _SWITCHES:
        parser.add_argument(*names, action="store_true")
    try:
        known, unknown = parser.parse_known_args(words := shlex.split(text))
        if unknown:
            raise ValueError(f"{unknown[0]} is not passed on")
        if any(count is not None and count < 1 for count in (known.data_parallel_size, known.tensor_parallel_size)):
            raise ValueError("a size must be above 0")
    except (ValueError, argparse.ArgumentError) as error:
        allowed = ", ".join(names[0] for names in (*_COUNTS, *_VALUES, *_SWITCHES))
        raise DevicemarkError(
            f"--vllm-args cannot be used ({error}). It takes {allowed}. For others, start vLLM and use --server."
        ) from None
    return ExtraArguments(words, known.data_parallel_size, known.tensor_parallel_size or 1)
