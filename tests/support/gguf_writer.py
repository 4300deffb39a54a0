"""Writing a GGUF with llama.cpp's own converter, which .ci/run unpacks into .cache/."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CONVERTER = Path(os.environ.get("DEVICEMARK_TEST_CONVERTER") or Path(__file__).parents[2] / ".cache/converter")
# The converter knows a tokenizer's way of splitting words by a hash of its output, so one trained here is unknown to
# it. Its makers would add a line to its table. This is that line, and all the rest is the converter's own work.
_SCRIPT = """
import sys
import convert_hf_to_gguf, conversion.base, conversion.qwen

# The converter joins two pairs of Qwen3.5's tensors, which conda-forge's llama-server cannot read yet.
conversion.qwen.Qwen3_5TextModel._SHARED_INPUT_MERGES = ()

known, splitter, *words = conversion.base.TextModel.get_vocab_base_pre, *sys.argv[1:]

def with_our_tokenizer(self, tokenizer):
    try:
        return known(self, tokenizer)
    except NotImplementedError:
        return splitter

conversion.base.TextModel.get_vocab_base_pre = with_our_tokenizer
for source, path, kind in zip(words[::3], words[1::3], words[2::3]):
    sys.argv[1:] = [source, "--outfile", path, "--outtype", kind]
    convert_hf_to_gguf.main()
"""


def write_ggufs(paths, quantization="Q8_0", splitter="gpt-2"):
    """`paths` maps each model's folder to its GGUF. One process converts them all, since it is slow to start."""
    if not (CONVERTER / "convert_hf_to_gguf.py").exists():
        pytest.skip("llama.cpp's converter is not at hand: run .ci/run, or set DEVICEMARK_TEST_CONVERTER")
    words = [word for source, path in paths.items() for word in (source, path, quantization.lower())]
    command = [sys.executable, "-c", _SCRIPT, splitter, *map(str, words)]
    result = subprocess.run(command, cwd=CONVERTER, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def write_gguf(source, path, quantization="Q8_0", splitter="gpt-2"):
    write_ggufs({source: path}, quantization, splitter)
    return path
