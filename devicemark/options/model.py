"""Which model is run, and where its results go."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from devicemark.options.base import DEFAULT_OUT, Options, option


@dataclass(frozen=True)
class ModelOptions(Options):
    model: str = option(
        "",
        "M",
        "The Hub id or folder of a model or a PEFT adapter, a .gguf, .litertlm or .pte file, owner/repo:Q4_K_M, "
        "or its name on a server.",
    )
    revision: str | None = option(None, "R", "A branch, tag or commit on the Hub.")
    trust_remote_code: bool = option(False, None, "Run Python code that comes with the model.")
    # From Python only: a `ModelInMemory`, of which `model` is then just the name.
    in_memory: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class FolderOptions(Options):
    name: str | None = option(None, "NAME", "The folder's name. Default: from the model and the settings.")
    out: str = option(DEFAULT_OUT, "DIR", "Where the run's folder is made.", local=True)
    # The folders of the same command's earlier models, which may have the same name.
    taken: frozenset[Path] = frozenset()
