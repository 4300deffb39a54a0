"""Each system's whole command on a shaped model, from its start to its exit. Nothing here imports devicemark."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import click
import gguf
import httpx
import psutil

CHECKOUT = Path(__file__).resolve().parents[2]
_CAP = 4096
# More than a shaped model's prompt and template take.
_PROMPT_ROOM = 256


@dataclass
class Result:
    seconds: float = 0
    peak_mb: int = 0
    dtype: str = ""
    tokens: int = 0
    replies: dict[str, str] = field(default_factory=dict)
    # What devicemark's setup.json says of its runtime.
    runtime: dict = field(default_factory=dict)
    throughput: dict[str, float] = field(default_factory=dict)


def expected_replies(model: Path) -> dict[str, str]:
    return json.loads((model / "expected.json").read_text("utf-8"))


def time_command(model: Path, words: list[str], checkout: Path = CHECKOUT) -> Result:
    command = [sys.executable, "-m", "devicemark", "run", "--model", model, "--battery", model / "battery.jsonl"]
    where = {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""}}
    # An untimed start brings the weights, the libraries and the bytecode back from the disk, whatever ran before.
    with tempfile.TemporaryDirectory() as out:
        subprocess.run([*command, "--limit", "1", "--max-tokens", "1", "--out", out], capture_output=True, **where)
    with _measured([*command, *words], **where) as (process, result):
        if process.wait():
            raise ChildProcessError(f"devicemark exited with {process.returncode}")
    return result


def run_checkout(model: Path, flags: str, checkout: Path = CHECKOUT) -> Result:
    with tempfile.TemporaryDirectory() as out:
        result = time_command(model, ["--out", out, "--name", "run", *shlex.split(flags)], checkout)
        setup, rows = json.loads(Path(out, "run/setup.json").read_bytes()), read_rows(Path(out, "run/items.jsonl"))
    result.dtype, result.runtime = setup["dtype"] or setup["quantization"], setup["runtime"]
    result.replies = {row["key"]: row["answer"] for row in rows}
    result.tokens = sum(row["generated_tokens"] for row in rows)
    return result


def run_commit(model: Path, setting: str) -> Result:
    """`setting` is the commit and any flags. It runs with the packages that are installed now."""
    commit, _, flags = setting.partition(" ")
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit, "devicemark"], cwd=CHECKOUT, capture_output=True)
        if archive.returncode:
            raise click.ClickException(f"git cannot give {commit}: {archive.stderr.decode().strip()}")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        return run_checkout(model, flags, Path(folder))


def run_llama_server(model: Path, setting: str, program: str) -> Result:
    """`setting` is the GGUF, the number of slots, and any flags. A slot has just the room that the replies need."""
    weights, slots, *flags = shlex.split(setting)
    items = read_rows(model / "battery.jsonl")
    room = _PROMPT_ROOM + max(len(reply.split()) for reply in expected_replies(model).values())
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    command = [program, "--model", weights, "--host", "127.0.0.1", "--port", port]
    command += ["--parallel", slots, "--ctx-size", int(slots) * room, *flags]
    _read_once(Path(weights))
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as client,
        _measured(command) as (process, result),
        ThreadPoolExecutor(int(slots)) as threads,
    ):
        while not _is_ready(client):
            if process.poll() is not None:
                raise ChildProcessError(f"llama-server exited with {process.returncode}")
            time.sleep(0.05)
        answers = list(threads.map(lambda item: _complete(client, item["prompt"]), items))
    result.replies = {item["key"]: answer["content"].strip() for item, answer in zip(items, answers, strict=True)}
    result.tokens = sum(answer["tokens_predicted"] for answer in answers)
    file_type = gguf.LlamaFileType(gguf.GGUFReader(weights).fields["general.file_type"].contents())
    result.dtype = f"{file_type.name.partition('_')[2]} GGUF"
    return result


def _is_ready(client: httpx.Client) -> bool:
    with contextlib.suppress(httpx.TransportError):
        return client.get("/health").is_success
    return False


def _complete(client: httpx.Client, message: str) -> dict:
    templated = client.post("/apply-template", json={"messages": [{"role": "user", "content": message}]})
    greedy = {"samplers": ["top_k"], "top_k": 1, "temperature": 0, "n_predict": _CAP}
    return client.post("/completion", json=templated.raise_for_status().json() | greedy).raise_for_status().json()


@contextlib.contextmanager
def _measured(command: list[object], **options) -> Iterator[tuple[subprocess.Popen, Result]]:
    """Fills in the seconds, and the peak memory of the process with all its children."""
    result, ended = Result(), threading.Event()

    def watch() -> None:
        while not ended.wait(0.25):
            with contextlib.suppress(psutil.Error):
                used = sum(one.memory_info().rss for one in (process, *process.children(recursive=True)))
                result.peak_mb = max(result.peak_mb, used >> 20)

    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, **options)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield process, result
            result.seconds = time.perf_counter() - start
        except (ChildProcessError, httpx.HTTPError) as error:
            log.seek(0)
            raise click.ClickException(f"{error}:\n{log.read()[-2000:].decode(errors='replace')}") from error
        finally:
            ended.set()
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


def _read_once(*paths: Path) -> None:
    """So that no system waits for the disk."""
    for path in paths:
        with path.open("rb") as file:
            while file.read(2**24):
                pass


def read_rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]
