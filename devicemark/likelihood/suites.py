"""Which benchmarks make each suite, and loading them whole before any work starts."""

from dataclasses import dataclass, replace
from pathlib import Path

from devicemark.batteries.order import Order, seeded_order, stratified_sample
from devicemark.core.config import LimitRule
from devicemark.core.notices import Deviation
from devicemark.likelihood import benchmarks, option_files
from devicemark.likelihood.arith_fresh import arith_fresh
from devicemark.likelihood.question import Question
from devicemark.support.data import Json, json_hash
from devicemark.support.errors import DevicemarkError

SUITES = {
    "small-model-board": tuple(benchmarks.BENCHMARKS),
    "open-slm": ("hellaswag", "arc_easy", "arc_challenge", "piqa", "arithmark_3"),
    "arithmark-2": ("arithmark_2",),
    "arithmark-3": ("arithmark_3",),
    "arith-fresh": ("arith_fresh",),
    "base-bench": ("base_bench",),
}
_USER_TEST = "custom"
Entry = Question | benchmarks.Document


@dataclass(frozen=True)
class Suite:
    name: str
    version: str
    title: str
    questions: list[Question]
    seed: int | None
    only: str | None
    limit: int | None
    limit_rule: LimitRule
    order: Order
    wrong_sizes: list[Deviation]

    def limited(self, limit: int) -> "Suite":
        taken = set(ids := self.order.items(limit))
        return replace(
            self, questions=[one for one in self.questions if one.id in taken], limit=limit, order=Order(ids)
        )

    def describe(self) -> Json:
        sources = option_files.SOURCES | {name: benchmark.source for name, benchmark in benchmarks.BENCHMARKS.items()}
        tests = dict.fromkeys(question.test for question in self.questions)
        return {
            "battery": self.name,
            "battery_version": self.version,
            "battery_title": self.title,
            "battery_seed": self.seed,
            "only": self.only,
            "limit": self.limit,
            "n_items": len(self.questions),
            "items_sha256": _hash(self.questions),
            "data": {test: sources[test].describe() for test in tests if test in sources},
        }


def load_suite(
    name: str, data_dir: Path | None, seed: int | None, only: str | None, limit: int | None, rule: LimitRule = "prefix"
) -> Suite:
    if seed is not None and name != "arith-fresh":
        raise DevicemarkError("--battery-seed applies only to fresh and arith-fresh. Leave it out.")
    members = SUITES.get(name, (_USER_TEST,))
    chosen = _choose(name, members, only)
    version = title = name
    entries: list[Entry]
    if name == "arith-fresh":
        seed = seed or 0
        entries = list(arith_fresh(seed))
        version, title = f"arith-fresh-v1-seed{seed}", f"arith-fresh, seed {seed} (generated here: not ArithMark)"
    elif name in SUITES:
        entries = _load_published(chosen, data_dir)
    else:
        path = Path(name).expanduser()
        questions = option_files.read_questions(_USER_TEST, path)
        entries, name = list(questions), path.name
        version, title = f"file-{_hash(questions)[:12]}", f"{name} (a user's file)"
    limit = limit if limit and limit < len(entries) else None
    only = ",".join(chosen) if chosen != members else None
    ids = stratified_sample(entries, limit) if limit and rule == "stratified" else seeded_order(entries)[:limit]
    wanted = set(ids)
    taken = (entry for entry in entries if (entry.test, entry.key) in wanted)
    questions = [entry if isinstance(entry, Question) else benchmarks.question(entry) for entry in taken]
    return Suite(name, version, title, questions, seed, only, limit, rule, Order(ids), _wrong_sizes(chosen, entries))


def _hash(questions: list[Question]) -> str:
    return json_hash([[*question.id, question.doc_hash, question.contexts, question.facets] for question in questions])


def _choose(suite: str, members: tuple[str, ...], only: str | None) -> tuple[str, ...]:
    if only is None:
        return members
    asked = {name.strip().lower().replace("-", "_") for name in only.split(",")} - {""}
    if not asked or asked - set(members):
        raise DevicemarkError(f"--only is {only!r}, but the benchmarks of {suite} are: {', '.join(members)}.")
    return tuple(name for name in members if name in asked)


def _load_published(names: tuple[str, ...], data_dir: Path | None) -> list[Entry]:
    entries: list[Entry] = []
    failures = {}
    for name in names:
        load = benchmarks.load_documents if name in benchmarks.BENCHMARKS else option_files.read_published
        try:
            entries += load(name, data_dir)
        except DevicemarkError as error:
            failures[name] = error
    if failures:
        rest = [name for name in names if name not in failures]
        others = f" Or run the others with --only {','.join(rest)}, which may leave out the overall figure."
        first = next(iter(failures.values()))
        raise DevicemarkError(f"No data for {', '.join(failures)}. {first}{others if rest else ''}")
    return entries


def _wrong_sizes(names: tuple[str, ...], entries: list[Entry]) -> list[Deviation]:
    """A parquet file can be rewritten without changing its content, so these have no hash to be checked by."""
    sizes = {name: sum(entry.test == name for entry in entries) for name in names if name in benchmarks.BENCHMARKS}
    return [
        Deviation(code="other_file_size", text=name, count=size, bound=benchmarks.BENCHMARKS[name].items)
        for name, size in sizes.items()
        if size != benchmarks.BENCHMARKS[name].items
    ]
