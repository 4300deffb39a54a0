"""Keeping apart two models of one name, such as a/checkpoint-500 and b/checkpoint-500."""

from pathlib import Path

from devicemark.folder.journal import JOURNAL
from devicemark.folder.reader import read_setup
from devicemark.folder.writer import folder_path
from devicemark.options import RunOptions

_HASH_DIGITS = 8


def own_folder(options: RunOptions, parts: list[str], sha256: str | None, revision: str | None) -> Path:
    """The usual folder, unless another model has it. Then the start of this one's `sha256` is added to the name."""
    usual = folder_path(Path(options.folder.out), options.folder.name, parts)
    # A --name is taken at its word. That of a model in memory is the model's, whose weights move on.
    is_chosen = options.folder.name and not options.model.in_memory
    if is_chosen or not sha256 or revision or options.server.server:
        return usual
    marked = usual.with_name(f"{usual.name}__{sha256[:_HASH_DIGITS]}")
    if not (usual / "setup.json").exists():
        return marked if marked.exists() else usual
    is_its_own = read_setup(usual).get("model_sha256") == sha256
    is_in_use = any((usual / name).exists() for name in (JOURNAL, "scores.json", ".lock"))
    return usual if is_its_own or not (is_in_use or marked.exists()) else marked
