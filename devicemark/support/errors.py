"""The failures that a user can act on. Each message names the cause and the remedy."""

import re


class DevicemarkError(Exception):
    """Bad input or a bad set-up. The command line exits with 2."""

    exit_code = 2


class RunStopped(DevicemarkError):
    """Something outside the run failed. The same call resumes from here. The command line exits with 3."""

    exit_code = 3


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    text = str(error).strip()
    if isinstance(error, ImportError) and (packages := re.findall(r"pip install (\w[\w-]*)", text)):
        return f"it needs more packages. Run `pip install {' '.join(dict.fromkeys(packages))}`."
    # A line that ends in a colon has its point on the next.
    lines = re.sub(r":[ \t]*\n\s*", ": ", text).splitlines()
    return lines[0][:300] if lines else type(error).__name__


def some(names: list[str], most: int = 8) -> str:
    """A list for a message, cut where it would bury the remedy."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def not_finite(remedy: str = "Use --dtype float32; if it is already that, the weights are damaged.") -> DevicemarkError:
    return DevicemarkError(f"The model gave NaN or infinite logits, so nothing was scored from them. {remedy}")
