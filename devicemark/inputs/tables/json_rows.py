"""The rows of a user's JSON or JSON Lines file."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from devicemark.inputs.fields import Fields, TypedNumber
from devicemark.inputs.tables.limits import check_size
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_rows


def read_json_rows(path: Path) -> list[Fields]:
    rows, cells = [], 0
    decoder = json.JSONDecoder(parse_float=TypedNumber, object_pairs_hook=_object)
    for place, row in read_rows(path, decoder=decoder):
        rows.append((place, row))
        cells += len(row)
        check_size(path, len(rows), cells)
    return [Fields(place, row) for place, row in rows]


def _object(pairs: list[tuple[str, Any]]) -> Json:
    """Python would keep only the last value of a repeated name."""
    found = dict(pairs)
    if len(found) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise DevicemarkError(f"an object has the name {name[:40]!r} twice. Remove or rename one.")
    return found
