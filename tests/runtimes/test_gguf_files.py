"""Choosing a GGUF among a repository's files, and refusing one that is no model. None needs llama-server."""

import gguf as gguf_format
import pytest
from support.commands import refusal

from devicemark.runtimes.llama_cpp.gguf_file import choose_file


def test_a_tag_chooses_its_own_file_of_a_repository():
    files = ["m-Q4_K_M.gguf", "m-BF16.gguf", "mmproj-F16.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf"]
    assert choose_file(files, "q4_k_m") == files[:1]
    assert choose_file(files, "Q4_K") == choose_file(files, "F16") == []
    assert choose_file(files, "Q8_0") == [files[3], "Q8_0/m-Q8_0-00002-of-00002.gguf"]


@pytest.mark.parametrize(
    ("tag", "wanted"),
    [
        ("Q4_0", "gemma-4-E2B_q4_0-it.gguf"),
        ("Q4_K_M", "Q4_K_M/model.gguf"),
        ("Q5_K", "m.Q5_K_imatrix.GGUF"),
        ("Q8_0", "a-longer-name-Q8_0.gguf"),
        ("Q2_K", None),
        ("Q4_NL", None),
    ],
)
def test_a_tag_may_stand_anywhere_in_a_name(tag, wanted):
    others = ["m-Q4_0_4_8.gguf", "mmproj-q4_0.gguf", "q4_0.md", "m-Q2_K_XL.gguf", "m-IQ4_NL.gguf", "m-Q8_0-x.gguf"]
    assert choose_file([*others, wanted or "m.gguf"], tag) == ([wanted] if wanted else [])


@pytest.mark.parametrize(
    "side",
    [
        "MTP/mtp-gemma-4-Q4_0.gguf",
        "MTP/gemma-4-Q4_0.gguf",
        "gemma-4-Q4_0-MTP.gguf",
        "gemma-4-assistant.Q4_0.gguf",
        "eagle3-Q4_0.gguf",
        "dflash-Q4_0.gguf",
        "dspark-Q4_0.gguf",
        "draft/Q4_0.gguf",
        "gemma-4-Q4_0-LoRA.gguf",
        "gemma-4.mmproj-Q4_0.gguf",
    ],
)
def test_a_side_file_is_never_chosen(side):
    model = "gemma-4-E2B-it-qat-q4_0-unsloth.gguf"
    assert choose_file([side, model], "Q4_0") == [model]
    assert choose_file([side, "gemma-4-Q8_0.gguf"], "Q4_0") == []


def test_a_model_whose_own_name_has_a_side_files_word_is_chosen():
    files = ["mtp-m-MTP-F16.gguf", "mmproj-F16.gguf", "imatrix-F16.gguf", "m-MTP-F16.gguf"]
    assert choose_file(files, "F16") == files[-1:]
    assert choose_file(["m-lora-merged-Q8_0.gguf"], "Q8_0") == ["m-lora-merged-Q8_0.gguf"]
    assert choose_file(["m-Q8_0.gguf", "m-MTP-Q8_0.gguf"], "MTP-Q8_0") == ["m-MTP-Q8_0.gguf"]


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [("llama", "adapter"), ("", "imatrix"), ("clip", "mmproj"), ("gemma4-assistant", "model"), ("eagle3", "model")],
)
def test_a_side_file_under_a_models_name_is_refused_by_its_header(architecture, kind, tmp_path):
    writer = gguf_format.GGUFWriter(tmp_path / "m-Q4_0.gguf", architecture)
    writer.add_type(kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    assert "not a model" in refusal("inspect", "--model", tmp_path / "m-Q4_0.gguf")
