"""Reading users' text and JSON files, and writing files atomically."""

import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.retry import retry

MAX_FILE_BYTES = 512 * 2**20
MAX_ROW_CHARS = 4 * 2**20

# How long to retry replacing a file. A virus scanner or an indexer keeps it open only briefly.
_RETRY_SECONDS = 0.2
# A BOM turns up mid-file when files are joined, and old Windows tools end a file with Ctrl-Z.
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff\x1a]*")


def too_big(file: Path | str) -> DevicemarkError:
    return DevicemarkError(f"{file} is over the limit of {MAX_FILE_BYTES >> 20} MiB. Split it into parts.")


def too_long(place: str, longest: int) -> DevicemarkError:
    return DevicemarkError(f"{place}: the row is over the limit of {longest:,} characters. Shorten it.")


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a BOM."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise too_big(path)
        with path.open("rb") as file:
            # A pipe reports no size.
            raw = file.read(-1 if path.is_file() else MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise too_big(path)
        text = raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise DevicemarkError(f"Cannot read {path}: {error.strerror}. {remedy(error)}.") from error
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DevicemarkError(
            f'{path}, line {line}: not UTF-8 text. Save the file as UTF-8, which Excel calls "CSV UTF-8".'
        ) from error
    return text if "\n" in text else text.replace("\r", "\n")


def read_rows(
    path: Path, longest: int = MAX_ROW_CHARS, decoder: json.JSONDecoder | None = None
) -> Iterator[tuple[str, Json]]:
    """Yield each object of a JSON Lines file or a JSON array, with its place for error messages."""
    text = read_text(path).rstrip("\x1a \t\r\n")
    decoder = decoder or json.JSONDecoder()
    at = _skip(text, 0)
    in_array = text.startswith("[", at) and text.endswith("]") and not re.compile(r'\[\s*["\d]').match(text, at)
    if in_array:
        at = _skip(text, at + 1)
    line, counted, window, offset = 1, 0, "", -longest - 1
    while at < len(text) - in_array:
        line, counted = line + text.count("\n", counted, at), at
        place = f"{path}, line {line}"
        # The decoder sees only a window of the text, so that a huge row is refused before it is parsed.
        if at - offset > longest:
            window, offset = text[at : at + 2 * longest + 1], at
        try:
            row, end = decoder.raw_decode(window, at - offset)
        except DevicemarkError as error:
            raise DevicemarkError(f"{place}: {error}") from None
        except json.JSONDecodeError as error:
            reached = len(window) if error.msg.startswith("Unterminated") else error.pos
            if offset + reached - at > longest:
                raise too_long(place, longest) from None
            raise DevicemarkError(f"{place}: not valid JSON {_json_fault(error)}.") from error
        except (ValueError, RecursionError) as error:
            raise DevicemarkError(f"{place}: not valid JSON (too big a value). Write it as a string.") from error
        end += offset
        if end - at > longest:
            raise too_long(place, longest)
        if not isinstance(row, dict):
            raise DevicemarkError(f"{place}: not a JSON object. Write one object, in braces, a line.")
        yield place, row
        at = _skip(text, end)


def _json_fault(error: json.JSONDecodeError) -> str:
    found = error.doc[error.pos : error.pos + 20]
    if "escape" in error.msg:
        advice = "Double each backslash"
    elif found.startswith(("#", "//", "/*", "```")):
        advice = "Remove comments and code fences"
    elif found.lstrip(", \n").startswith(("}", "]")):
        advice = "Remove any comma before a closing bracket"
    else:
        advice = "Write one JSON object a line"
    return f"({error.msg.removesuffix(' at')}, at {found!r}). {advice}"


def _skip(text: str, at: int) -> int:
    match = _BETWEEN_ROWS.match(text, at)
    return match.end() if match else at


def read_object(path: Path) -> Json:
    try:
        value = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise DevicemarkError(f"{path} is not valid JSON ({error}). Restore it from its source.") from error
    if not isinstance(value, dict):
        raise DevicemarkError(f"{path} does not hold a JSON object. Restore it from its source.")
    return value


def write_whole(path: Path, content: str | bytes) -> None:
    _replace(path, [content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content])


def _replace(path: Path, pieces: Iterable[bytes]) -> None:
    """Atomic where the system allows, so that a crash or a full disk leaves the old file."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        _move(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _move(partial: Path, path: Path) -> None:
    """Windows cannot rename over a file that another program has open, but can usually overwrite it in place."""
    with suppress(PermissionError):
        retry(lambda: partial.replace(path), _RETRY_SECONDS, lambda error, _: isinstance(error, PermissionError), 0.03)
        return
    with partial.open("rb") as new, path.open("r+b" if path.exists() else "wb") as old:
        # The space is reserved first, so that a full disk still leaves the old content.
        growth = partial.stat().st_size - old.seek(0, os.SEEK_END)
        old.write(b" " * growth)
        old.seek(0)
        shutil.copyfileobj(new, old)
        old.truncate()
        os.fsync(old.fileno())


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)


def remedy(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return "Close any program that has the file open, or check its permissions"
    return "Free some space" if is_disk_full(error) else "Check the path"


def write_object(path: Path, value: Json) -> None:
    write_whole(path, json.dumps(value, indent=1) + "\n")


def write_rows(path: Path, rows: Iterable[Json]) -> None:
    def lines() -> Iterator[bytes]:
        size = 0
        for row in rows:
            # ASCII escapes keep U+2028 and lone surrogates from breaking a reader's lines.
            line = json.dumps(row).encode() + b"\n"
            size += len(line)
            if size > MAX_FILE_BYTES:
                raise DevicemarkError(
                    f"{path} would be over the limit of {MAX_FILE_BYTES >> 20} MiB. Split the battery into parts."
                )
            yield line

    _replace(path, lines())


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def user_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(base) / "devicemark"
