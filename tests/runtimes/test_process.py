"""The supervisor that starts llama-server, ExecuTorch's worker and the checks' workers."""

import contextlib
import signal
import subprocess
import sys

import psutil
import pytest
from support.commands import wait_for

from devicemark.support.process import Process

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# It ignores SIGTERM, never reads its input, and has a child of its own.
STUBBORN = """
import json, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(json.dumps({"child": subprocess.Popen(["sleep", "600"]).pid}), flush=True)
time.sleep(600)
"""


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_messages_a_timeout_the_log_and_the_exit_status():
    process = Process([sys.executable, "-c", "import sys; print(input()); sys.exit('the cause')"], piped=True)
    with pytest.raises(TimeoutError):
        process.receive(0.01)
    process.send({"text": "a\nb\ud800"})
    assert process.receive() == {"text": "a\nb\ud800"}
    assert (process.describe_exit(), process.log()) == ("exited with status 1", "the cause\n")
    for _ in range(2):
        process.send({})
        with pytest.raises(EOFError):
            process.receive()
    assert process.stop() == process.stop() == 1


def test_stopping_terminates_first():
    assert Process(["sleep", "600"]).stop(600) == -signal.SIGTERM


def test_a_process_that_ignores_sigterm_is_killed_with_its_children():
    process = Process([sys.executable, "-c", STUBBORN], piped=True)
    child = psutil.Process(process.receive()["child"])
    assert process.stop(0.01) == -signal.SIGKILL
    wait_for(lambda: not is_alive(child), 20)


def test_a_command_that_cannot_start_leaves_no_watchdog(tmp_path):
    before = set(psutil.Process().children())
    with pytest.raises(FileNotFoundError):
        Process([str(tmp_path / "absent")])
    assert set(psutil.Process().children()) <= before


def test_no_descendant_outlives_a_killed_parent():
    script = f"""
import sys
from devicemark.support.process import Process
print(Process([sys.executable, "-c", {STUBBORN!r}], piped=True).receive(), flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    try:
        assert len(descendants) == 3
        wait_for(lambda: not any(map(is_alive, descendants)), 20)
    finally:
        for process in filter(is_alive, descendants):
            process.kill()
