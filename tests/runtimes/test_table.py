"""A runtime is one class and one row of the table."""

import subprocess
import sys

import pytest
from support.commands import CASES, devicemark, write_rows
from support.thinker import BATTERY, CAP, END

import devicemark as api
from devicemark.chat.template import Template, Vocabulary
from devicemark.core.events import Finished
from devicemark.core.options import ModelOptions
from devicemark.runtimes import read_vocabulary
from devicemark.runtimes.base import ModelInfo
from devicemark.runtimes.local import LocalBackend
from devicemark.runtimes.table import RUNTIMES, RuntimeEntry


class AlwaysB(LocalBackend):
    """Each character is a token, and token 0 ends a reply."""

    def __init__(self, arguments):
        super().__init__(arguments)
        self.info, self.weight_files = ModelInfo("always-b", "toy", sha256="0" * 64), []
        self.vocabulary, self.context = self.read_vocabulary(arguments), None
        self.encode = lambda text: list(text.replace(END, "\0").encode())
        self.decode = lambda ids: bytes(ids).decode().replace("\0", END)

    @staticmethod
    def read_vocabulary(arguments):
        source = "{% for message in messages %}{{ message.content }}" + END + "{% endfor %}"
        return Vocabulary(Template(source, {}), (END,), {END: 0}.get)

    def generate(self, requests):
        for request in requests:
            yield Finished(request, request.reply(self.encode("\\boxed{B}" + END)))

    def describe(self):
        return {"device": "cpu"}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    monkeypatch.setitem(RUNTIMES, "toy", RuntimeEntry(AlwaysB, "a toy", ("device",), ending=".toy"))
    return {"battery": write_rows(tmp_path / "b", BATTERY[1:2]), "max_tokens": CAP, "out": tmp_path}


@pytest.mark.parametrize(("model", "backend"), [("model.toy", None), ("anything", "toy")])
def test_a_new_runtime_is_chosen_by_its_files_or_its_name(model, backend, toy):
    run = api.run(model, backend=backend, device="cpu", batch_size=1, **toy)
    assert (run.setup["backend"], run.items[0]["correct"]) == ("toy", True)
    assert read_vocabulary(ModelOptions("model.toy")).end_tokens == (END,)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"dtype": "float32"}, "--dtype does not apply to a toy."),
        ({"batch_size": 2}, "--batch-size does not apply to a toy, which runs one sequence at a time."),
        ({"tokenizer": CASES}, "--tokenizer does not apply to a toy without --server."),
        ({"backend": "absent"}, "Use one of: transformers, gguf, vllm, mlx, litert, onnx, executorch, toy."),
    ],
)
def test_what_its_row_does_not_list_is_refused(option, message, toy):
    with pytest.raises(api.DevicemarkError, match=message):
        api.run("model.toy", **option, **toy)


def test_help_lists_the_rows_and_imports_no_runtime():
    assert "|".join(RUNTIMES) in devicemark("run", "--help").stdout
    code = "import sys, devicemark.runtimes.table; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "transformers", "httpx", "huggingface_hub"} & set(imported)
