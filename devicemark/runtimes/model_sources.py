"""What `--model` names, when it is in Hugging Face's layout: a whole model, or an adapter."""

from pathlib import Path

from devicemark.core.options import ModelOptions
from devicemark.runtimes.adapter_files import AdapterFiles
from devicemark.runtimes.model_files import ModelFiles
from devicemark.support import hub
from devicemark.support.errors import DevicemarkError


def open_files(model: ModelOptions, backend: str | None = None) -> ModelFiles:
    if not _is_adapter(model.model, model.revision):
        return ModelFiles(model.model, model.revision, model.trust_remote_code)
    if backend not in (None, "transformers"):
        raise DevicemarkError(f"{model.model} is a PEFT adapter, which runs on transformers only. Leave out --backend.")
    return AdapterFiles(model.model, model.revision, model.trust_remote_code)


def _is_adapter(model: str, revision: str | None) -> bool:
    """Some trainers leave the base's config.json beside an adapter, so it is the weights that mark a whole model."""
    path = Path(model).expanduser()
    if path.exists():
        return (path / AdapterFiles.INDEX).is_file() and not _holds_whole_model(path)
    if hub.cached(model, AdapterFiles.INDEX, revision):
        return True
    config = hub.cached(model, ModelFiles.INDEX, revision)
    return not (config and _holds_whole_model(config.parent)) and hub.serves(model, AdapterFiles.INDEX, revision)


def _holds_whole_model(folder: Path) -> bool:
    return any(folder.glob("model*.safetensors")) or any(folder.glob("pytorch_model*.bin"))
