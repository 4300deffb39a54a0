"""Starting the worker in the Python that the user names, and speaking to it."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from devicemark.runtimes.one_by_one import RuntimeFailed, damaged_export
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped

_VARIABLE = "DEVICEMARK_EXECUTORCH_PYTHON"
_INSTALL = (
    "Its dependencies clash with devicemark's, so give it an environment of its own: run "
    "`python -m venv et && et/bin/pip install executorch==1.4.1 torch==2.13.0`, "
    f"then pass --executorch-python et/bin/python, or set ${_VARIABLE}."
)
_HAS_EXECUTORCH = "import importlib.metadata as m; print(m.distribution('executorch').name)"
# After counting the cores, the runtime logs only faults, the cause first. Its exception holds only a code.
_LOGGED = re.compile(r"^\[(?!cpuinfo|threadpool)\w+\.(?:cpp|h):\d+\] (.+)", re.MULTILINE)


def find_python(given: str | None) -> str:
    """An environment's folder will do. A link is not followed, since that would leave the environment."""
    named = os.path.expanduser(given or os.environ.get(_VARIABLE) or sys.executable)
    python = next(filter(None, map(shutil.which, (named, f"{named}/bin/python", f"{named}/Scripts/python.exe"))), None)
    if python is None:
        raise DevicemarkError(f"There is no Python at {named}, to run ExecuTorch in. {_INSTALL}")
    with contextlib.suppress(OSError):
        asked = subprocess.run([python, "-E", "-c", _HAS_EXECUTORCH], stdin=subprocess.DEVNULL, capture_output=True)
        if asked.stdout.split()[-1:] == [b"executorch"]:
            return python
    raise DevicemarkError(f"This model needs ExecuTorch, which {python} does not have. {_INSTALL}")


class WorkerProcess:
    """It ends by itself when its input closes, so it cannot outlive us."""

    def __init__(self, python: str, pte: Path, threads: int) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        # -E keeps our PYTHONPATH out of its environment.
        command = [python, "-E", str(Path(__file__).with_name("worker.py")), str(pte), str(threads)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        try:
            self.facts = self._await_ready(python, pte)
        except BaseException:
            self.stop()
            raise

    def next_token(self, ids: list[int], positions: list[int]) -> int:
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(json.dumps({"ids": ids, "positions": positions}).encode() + b"\n")
            self._process.stdin.flush()
        answer = self._answer()
        if "error" in answer:
            raise RuntimeFailed(f"ExecuTorch failed: {self._cause(answer)}")
        if answer["token"] is None:
            raise damaged_export()
        return int(answer["token"])

    def memory_in_use(self) -> int:
        # On Windows a virtual environment's python is a launcher, and its child does the work.
        process = psutil.Process(self._process.pid)
        return sum(one.memory_info().rss for one in (process, *process.children()))

    def stop(self) -> None:
        with contextlib.suppress(OSError), self._log, self._process:
            self._process.kill()
        self._process.wait()

    def _await_ready(self, python: str, pte: Path) -> Json:
        try:
            answer = self._answer()
        except RuntimeFailed as failure:
            raise RunStopped(
                f"While loading {pte.name}, {failure}. No reply is lost. Free some memory if it is short, or else "
                "use the version of ExecuTorch that exported the file, then give the same command again."
            ) from failure
        if answer.get("on_import"):
            raise DevicemarkError(f"ExecuTorch does not start in {python}: {answer['error']}. {_INSTALL}")
        if "error" in answer:
            raise DevicemarkError(
                f"ExecuTorch cannot run {pte.name}: {self._cause(answer)}. "
                "Export it for XNNPACK, with its weights in the one file and with this version of ExecuTorch."
            )
        return answer

    def _answer(self) -> Json:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            status = self._process.wait()
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            raise RuntimeFailed(f"ExecuTorch's process {how}")
        answer: Json = json.loads(line)
        return answer

    def _cause(self, answer: Json) -> str:
        self._log.seek(0)
        logged = _LOGGED.findall(self._log.read().decode(errors="replace"))
        return "; ".join([*logged[:1], answer["error"]])[:400]
