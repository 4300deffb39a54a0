"""What a reader calls a run, and what a link calls it."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from devicemark.core.config import RunConfig
from devicemark.store.folder import RunFolder
from devicemark.support.data import json_hash, whole_characters

_OWNER = re.compile(r"^[\w.-]+/(?=[^/])")
_FILE_TYPE = re.compile(r"(?<=.)\.(gguf|litertlm)$", re.IGNORECASE)


@dataclass(frozen=True)
class Name:
    # It stays the same when the board gains or loses other runs.
    id: str
    title: str
    precision: str = ""
    thinking: str = ""
    runtime: str = ""
    # The folder, where nothing else tells two runs apart.
    apart: str = ""

    @property
    def artifact(self) -> str:
        return f"{self.title} {self.precision}".strip()

    @property
    def detail(self) -> str:
        return _listed(self.precision, self.thinking, self.runtime, self.apart)

    @property
    def label(self) -> str:
        return _listed(self.title, self.precision, self.thinking, self.apart)


def _listed(*parts: str) -> str:
    return " · ".join(filter(None, parts))


def names_of(runs: list[RunFolder]) -> list[Name]:
    names = [_name(run, link) for run, link in zip(runs, _links(runs), strict=True)]
    # Runs of different tables are told apart by their table.
    looks = [
        (run.conditions.battery, run.conditions.without_budget().deviations, run.conditions.own_cap, name.label)
        for run, name in zip(runs, names, strict=True)
    ]
    return [
        replace(name, apart=name.id) if looks.count(look) > 1 else name for name, look in zip(names, looks, strict=True)
    ]


def _links(runs: list[RunFolder]) -> list[str]:
    """A folder's name. Folders of one name are told apart by what they hold, and never by their order."""
    folders = Counter(run.name for run in runs)
    links = [
        run.name if folders[run.name] == 1 else f"{run.name}~{json_hash([run.setup, run.items])[:6]}" for run in runs
    ]
    return distinct([whole_characters(link) for link in links])


def distinct(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "+"
        taken[name] = None
    return list(taken)


def _name(run: RunFolder, link: str) -> Name:
    setup = run.config
    precision = setup.quantization or setup.dtype or ""
    title = _FILE_TYPE.sub("", _OWNER.sub("", setup.model))
    if precision:
        title = re.sub(rf"(?<=.)[-._]{re.escape(precision)}$", "", title, flags=re.IGNORECASE)
    return Name(link, title, precision, _thinking(setup), setup.backend or "")


def _thinking(setup: RunConfig) -> str:
    if setup.thinking_budget is not None:
        return f"thinking budget {setup.thinking_budget}"
    return "" if setup.thinking == "none" else f"thinking {setup.thinking}"
