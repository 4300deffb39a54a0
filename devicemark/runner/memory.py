"""Giving a closed model's memory back, before the next is loaded."""

import gc
import sys


def free_memory() -> None:
    """A model's parts refer to one another, so only the garbage collector frees it."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        from devicemark.engine.memory import return_freed_memory

        return_freed_memory(torch.device("cpu"))
        if torch.accelerator.is_available():
            torch.accelerator.empty_cache()
