"""Telling a model's runtime from the names of its files."""

import pytest

from devicemark import DevicemarkError
from devicemark.core.options import ModelOptions
from devicemark.runtimes import artifact

MAKERS = ["gemma-E2B.litertlm", "gemma-E2B_qualcomm_sm8750.litertlm", "gemma-E2B-web.task", "gemma-E2B_q4.litertlm"]


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    ("names", "runtime"),
    [
        (["model.LiteRTLM", "README.md"], "litert"),
        (["model.pte", "config.json", "tokenizer.json"], "executorch"),
        (["config.json", "cpu/int4/genai_config.json"], "onnx"),
        (["config.json", "model.safetensors", "model.litertlm", "onnx/genai_config.json"], None),
        (["adapter_config.json", "adapter_model.safetensors"], None),
        (["model.gguf"], None),
    ],
)
def test_a_folder_and_a_repository_are_told_alike(names, runtime, tmp_path, monkeypatch):
    touch(tmp_path, names)
    monkeypatch.setattr(artifact, "hub_files", lambda repo, revision: names)
    assert artifact.runtime_for(str(tmp_path), None) == artifact.runtime_for("owner/repo", None) == runtime


@pytest.mark.parametrize(
    ("part", "runtime"), [("Q4_K_M", "gguf"), ("q8", "gguf"), ("ekv4096", "litert"), ("cpu/int4", "onnx")]
)
def test_a_part_chooses_among_formats(part, runtime, monkeypatch):
    names = ["model.safetensors", "m-Q4_K_M.gguf", "m-Q8_0.gguf", "m_q8_ekv4096.litertlm", "cpu/int4/genai_config.json"]
    monkeypatch.setattr(artifact, "hub_files", lambda repo, revision: names)
    assert artifact.runtime_for(f"owner/repo:{part}", None) == runtime


@pytest.mark.parametrize(
    ("part", "chosen"), [(":gemma-e2b", 0), (":E2B", 0), (":E2B.litertlm", 0), (":qualcomm", 1), (":q4", 3)]
)
def test_a_part_chooses_one_file(part, chosen, tmp_path, monkeypatch):
    monkeypatch.setattr(artifact, "hub_files", lambda repo, revision: MAKERS)
    monkeypatch.setattr(artifact.hub, "fetch", lambda repo, name, revision: tmp_path / "snapshots/abc" / name)
    assert artifact.SingleFile(ModelOptions(f"owner/repo{part}"), ".litertlm").path.name == MAKERS[chosen]


@pytest.mark.parametrize("part", ["", ":gemma", ":q5"])
def test_no_file_is_guessed(part, monkeypatch):
    monkeypatch.setattr(artifact, "hub_files", lambda repo, revision: MAKERS)
    with pytest.raises(DevicemarkError, match=r"gemma-E2B_q4\.litertlm.*Choose one"):
        artifact.SingleFile(ModelOptions(f"owner/repo{part}"), ".litertlm")
