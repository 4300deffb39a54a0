"""Draw replica-v1's ids again, and compare them with the frozen ones (or replace those, with --write)."""

import argparse
import json
import random
import sys
from pathlib import Path

from devicemark.batteries.order import apportion, grouped
from devicemark.batteries.published import MATH_ITEMS, PER_CATEGORY, REPLICA_IDS, REPLICA_VERSION
from devicemark.batteries.sources import SOURCES, data_folder
from devicemark.support.data import Json


def draw_from(test: str, groups: dict[str, list[Json]], field: str, counts: dict[str, int]) -> list[int | str]:
    drawn = []
    for name in sorted(groups):
        ids = sorted(row[field] for row in groups[name])
        drawn += sorted(random.Random(f"{REPLICA_VERSION}:{test}:{name}").sample(ids, counts[name]))
    return drawn


def draw(data_dir: Path | None) -> Json:
    categories = grouped(SOURCES["mmlu_pro"].rows(data_dir), lambda row: row["category"])
    subjects = grouped(SOURCES["math"].rows(data_dir), lambda row: row["subject"])
    shares = apportion(MATH_ITEMS, {name: len(rows) for name, rows in subjects.items()})
    return {
        "mmlu_pro": draw_from("mmlu_pro", categories, "question_id", dict.fromkeys(categories, PER_CATEGORY)),
        "math": draw_from("math", subjects, "unique_id", shares),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir")
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    ids = draw(data_folder(options.data_dir))
    if options.write:
        REPLICA_IDS.write_text(json.dumps(ids, indent=1) + "\n")
    same = ids == json.loads(REPLICA_IDS.read_text())
    print("The frozen ids are the drawn ones." if same else "The frozen ids differ from the drawn ones.")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
