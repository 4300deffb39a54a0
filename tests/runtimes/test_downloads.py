"""Downloads from the Hub, through its real client."""

import re
import sys

import pytest
import torch
from huggingface_hub import constants, hf_api
from support.architectures import tiny_model
from support.hub_stand_in import REPO

from devicemark import DevicemarkError
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.runtimes import open_local
from devicemark.runtimes.model_files import ModelFiles, quiet_transformers
from devicemark.support import download_bar
from devicemark.support.hub import fetch
from devicemark.support.reporter import Reporter


@pytest.fixture
def served(hub, tmp_path, monkeypatch):
    """The libraries read the Hub's address once, so each place that keeps it is changed."""
    monkeypatch.setattr(hf_api.api, "endpoint", hub.url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_PROGRESS_BARS", None)
    monkeypatch.setenv("HF_TOKEN", hub.environment["HF_TOKEN"])
    return hub


@pytest.fixture
def slow(monkeypatch):
    """Every download counts as a long one."""
    monkeypatch.setattr(download_bar, "SECONDS_BEFORE_SHOWN", 0)
    monkeypatch.setattr(download_bar, "SECONDS_BETWEEN_LINES", 0)


def serve_model(hub, folder, **options):
    tiny_model("llama").save_pretrained(folder, **options)
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return sorted(name for name in hub.files if name.endswith(".safetensors"))


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
def test_each_file_of_weights_shows_its_progress_in_a_log(shard_size, served, slow, tmp_path, capsys):
    names = serve_model(served, tmp_path / "model", max_shard_size=shard_size)
    quiet_transformers()
    capsys.readouterr()
    ModelFiles(REPO, None, False).load("float32", torch.device("cpu"))
    said = capsys.readouterr().err
    assert all(re.search(rf"^{name}: (\S+) of \1, ", said, re.MULTILINE) for name in names), said
    assert "\r" not in said and "\x1b" not in said


def test_a_terminal_gets_a_live_bar(served, slow, capsys, monkeypatch):
    served.files = {"m-Q4_0.gguf": bytes(1000)}
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    fetch(REPO, "m-Q4_0.gguf", None)
    assert "\rm-Q4_0.gguf: 100%" in capsys.readouterr().err


def test_a_quick_download_says_nothing(served, capsys, monkeypatch):
    served.files = {"config.json": b"{}"}
    monkeypatch.setattr(download_bar, "SECONDS_BEFORE_SHOWN", 600)
    fetch(REPO, "config.json", None)
    assert capsys.readouterr().err == ""


def test_a_shard_that_the_repository_lacks_is_named(served, tmp_path):
    names = serve_model(served, tmp_path / "model", max_shard_size="100KB")
    del served.files[names[-1]]
    with pytest.raises(DevicemarkError, match=f"lacks {names[-1]}"):
        ModelFiles(REPO, None, False).download_weights()


@pytest.mark.slow
def test_an_unquantized_mlx_repository_is_known_before_its_weights_are_fetched(
    served, slow, thinkers, tmp_path, capsys
):
    pytest.importorskip("mlx_lm").convert(str(thinkers / "plain"), str(tmp_path / "converted"))
    served.files = {path.name: path.read_bytes() for path in (tmp_path / "converted").iterdir()}
    backend = open_local(ModelOptions(REPO), RuntimeOptions(), Reporter())
    assert backend.info.backend == "mlx" and not list((tmp_path / "cache").rglob("*.safetensors"))
    backend.load()
    assert "model.safetensors: " in capsys.readouterr().err


def test_what_a_killed_download_left_of_a_file_is_removed_once_the_file_is_whole(served):
    served.files = {"Q4/m.gguf": bytes(1000)}
    path = fetch(REPO, "Q4/m.gguf", None)
    blob = path.resolve()
    path.unlink()
    killed, of_another_file = blob.rename(f"{blob}.1a2b3c4d.incomplete"), blob.with_name("ff.1a2b3c4d.incomplete")
    of_another_file.touch()
    assert fetch(REPO, "Q4/m.gguf", None).read_bytes() == bytes(1000)
    assert not killed.exists() and of_another_file.exists()
