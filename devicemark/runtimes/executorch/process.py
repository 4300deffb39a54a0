"""The client of `worker.py`, which runs in the Python that has ExecuTorch."""

import base64
import contextlib
import re
import subprocess
from pathlib import Path

import numpy as np

from devicemark.core.sampler import draw
from devicemark.core.sampling import Draws
from devicemark.runtimes.unbatched import RuntimeFailed, damaged_export
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.process import Process, find_python

_VARIABLE = "DEVICEMARK_EXECUTORCH_PYTHON"
_INSTALL = (
    "Its dependencies clash with devicemark's, so give it an environment of its own: run "
    "`python -m venv et && et/bin/pip install executorch==1.4.1 torch==2.13.0`, "
    f"then pass --executorch-python et/bin/python, or set ${_VARIABLE}."
)
_HAS_EXECUTORCH = "import importlib.metadata as m; print(m.distribution('executorch').name)"
# ExecuTorch's exceptions hold only a code. The cause is its first log line that is not about the cores or threads.
_LOGGED = re.compile(r"^\[(?!cpuinfo|threadpool)\w+\.(?:cpp|h):\d+\] (.+)", re.MULTILINE)


def find_executorch(given: str | None) -> str:
    python = find_python(given, _VARIABLE, f"to run ExecuTorch in. {_INSTALL}")
    with contextlib.suppress(OSError):
        asked = subprocess.run([python, "-E", "-c", _HAS_EXECUTORCH], stdin=subprocess.DEVNULL, capture_output=True)
        if asked.stdout.split()[-1:] == [b"executorch"]:
            return python
    raise DevicemarkError(f"This model needs ExecuTorch, which {python} does not have. {_INSTALL}")


class WorkerProcess(Process):
    def __init__(self, python: str, pte: Path, threads: int) -> None:
        self._python, self._pte = python, pte
        # -E keeps our PYTHONPATH out of its environment.
        command = [python, "-E", str(Path(__file__).with_name("worker.py")), str(pte), str(threads)]
        super().__init__(command, piped=True)

    def wait_until_ready(self) -> None:
        try:
            self.settings = answer = self.receive()
        except EOFError:
            raise RunStopped(
                f"While loading {self._pte.name}, ExecuTorch's process {self.describe_exit()}. No reply is lost. Free "
                "some memory if it is short, or else use the version of ExecuTorch that exported the file, then give "
                "the same command again."
            ) from None
        if answer.get("on_import"):
            raise DevicemarkError(f"ExecuTorch does not start in {self._python}: {answer['error']}. {_INSTALL}")
        if "error" in answer:
            raise DevicemarkError(
                f"ExecuTorch cannot run {self._pte.name}: {self._cause(answer['error'])}. "
                "Export it for XNNPACK, with its weights in the one file and with this version of ExecuTorch."
            )

    def next_token(self, ids: list[int], positions: list[int], draws: Draws | None = None, nth: int = 0) -> int:
        """If it raises `RuntimeFailed`, the process has been stopped."""
        self.send({"ids": ids, "positions": positions, "with_logits": draws is not None})
        try:
            answer = self.receive()
            failure = f"ExecuTorch failed: {self._cause(answer['error'])}" if "error" in answer else None
        except EOFError:
            failure = f"ExecuTorch's process {self.describe_exit()}"
        if failure:
            self.stop()
            raise RuntimeFailed(failure)
        if answer["token"] is None:
            raise damaged_export()
        return (
            draw(np.frombuffer(base64.b64decode(answer["logits"]), np.float32), draws, nth)
            if draws
            else int(answer["token"])
        )

    def _cause(self, error: str) -> str:
        return "; ".join([*_LOGGED.findall(self.log())[:1], error])[:400]
