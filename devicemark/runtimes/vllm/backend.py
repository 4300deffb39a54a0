"""Starting vLLM for a checkpoint, and generating through its token API."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from devicemark.core.events import Events
from devicemark.core.request import TokenRequest
from devicemark.runtimes.adapter_files import AdapterFiles
from devicemark.runtimes.http.errors import Transient
from devicemark.runtimes.http.own_server import OwnServer, ServerProcess
from devicemark.runtimes.http.pool import Pool
from devicemark.runtimes.http.vllm import VllmClient
from devicemark.runtimes.local import BackendArguments, CheckpointBackend
from devicemark.runtimes.trial import Trial
from devicemark.runtimes.vllm.arguments import parse_extra
from devicemark.runtimes.vllm.installation import find_vllm
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, RunStopped, counted
from devicemark.support.process import Process, free_port

_BASE, _ADAPTER = "base", "adapter"
_GPU_SEQUENCES, _CPU_SEQUENCES = 256, 32
# Of a GPU's memory that is free. vLLM's own default is a share of all of it, which fails beside a desktop.
_MEMORY_SHARE = 0.9
# Tokens in a streamed chunk. One at a time, this process could not keep up with a GPU.
_STREAM_INTERVAL = 16
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_INVARIANT = "VLLM_BATCH_INVARIANT"
_ERROR = re.compile(r"\b\w+(?:Error|Exception): .+")


class _NotInvariant(DevicemarkError):
    """vLLM has no batch-invariant kernels for this model."""


class VllmBackend(CheckpointBackend):
    has_own_sampler, highest_temperature = True, VllmClient.highest_temperature

    def __init__(self, arguments: BackendArguments) -> None:
        files, runtime = arguments.checkpoint, arguments.runtime
        self._extra = parse_extra(runtime.vllm_args or "")
        files.check_runnable()
        super().__init__(arguments)
        self._base = files.base if isinstance(files, AdapterFiles) else files
        if isinstance(files, AdapterFiles) and not files.is_plain_lora:
            raise DevicemarkError(f"vLLM takes only a plain LoRA, and {files.name} holds more. Leave out --backend.")
        self._vllm = vllm = find_vllm(runtime.vllm_python, runtime.device)
        self._replicas = self._extra.replicas or max(1, len(vllm.gpus) // self._extra.gpus_in_a_replica)
        self._sequences = runtime.batch_size or (_GPU_SEQUENCES if vllm.gpus else _CPU_SEQUENCES)
        usual = "bfloat16" if vllm.is_ampere_or_later else "float32"
        self._dtype = usual if runtime.dtype in (None, "auto") else str(runtime.dtype)
        self._is_invariant = vllm.environment.get(_INVARIANT, str(int(vllm.is_ampere_or_later))) == "1"
        quantization = (files.config.get("quantization_config") or {}).get("quant_method")
        info = files.model_info("vllm", self._dtype, quantization, {"backend": "vllm", "dtype": self._dtype})
        self.info = replace(info, suffixes=("vllm",))
        self._running: tuple[OwnServer, VllmClient] | None = None
        self._needed = 0

    def reserve_context(self, tokens: int) -> None:
        self._needed = max(self._needed, tokens)

    def load(self) -> None:
        self._server()

    def generate(self, requests: Sequence[TokenRequest]) -> Events[TokenRequest]:
        self.reserve_context(max(request.max_length for request in requests))
        server, client = self._server()
        try:
            yield from client.generate(requests)
        except Transient as error:
            if server.process.is_running():
                raise
            raise RunStopped(
                f"vLLM has ended ({_cause(server.process.log())}). Every finished reply is kept, and nothing was "
                "scored as wrong. Give the same command again, with a lower --batch-size if memory was short."
            ) from error

    def trial(self, prompt: list[int], decoded: int) -> Trial:
        """vLLM takes a fixed share of the memory whatever the model needs, so that is not reported."""
        self.reserve_context(len(prompt) + decoded + 1)
        return self._server()[1].trial(prompt, decoded)

    def describe(self) -> Json:
        gpus = self._vllm.gpus
        return {
            "vllm": self._vllm.version,
            "device": ", ".join(dict.fromkeys(gpu.name for gpu in gpus)) or "cpu",
            "device_memory_gb": round(min(gpu.total for gpu in gpus) / 2**30) if gpus else None,
            "replicas": self._replicas,
            "gpus_in_a_replica": self._extra.gpus_in_a_replica,
            "batch_invariant": self._is_invariant,
            **self._server()[1].describe(),
            **self.files.describe(),
        }

    def close(self) -> None:
        if self._running:
            self._running[0].close()
            self._running = None

    def _server(self) -> tuple[OwnServer, VllmClient]:
        context = min(((self._needed or self.arguments.first_context) // 256 + 1) * 256, self.context or 2**31)
        if self._running and (self._running[1].context or 0) >= self._needed:
            return self._running
        self.close()
        self._base.download_weights()
        self.reporter.say(f"Starting vLLM on {self.files.name}, with {counted(self._replicas, 'replica')}.")
        try:
            server = OwnServer(partial(self._serve, context), self._failure)
        except _NotInvariant:
            self.reporter.say("vLLM has no repeatable arithmetic for this model, so replies can vary with the batch.")
            self._is_invariant = False
            server = OwnServer(partial(self._serve, context), self._failure)
        try:
            self._running = server, self._client(server, context)
        except BaseException:
            server.close()
            raise
        return self._running

    def _client(self, server: OwnServer, context: int) -> VllmClient:
        _allow_many_connections()
        pool = Pool(server.endpoint, self.reporter, self._replicas * self._sequences)
        client = VllmClient(pool, _BASE if self._base is self.files else _ADAPTER, context, self.files)
        # vLLM passes over an adapter's layers whose names it does not know.
        if client.model == _ADAPTER and client.fingerprint(_ADAPTER) == client.fingerprint(_BASE):
            raise DevicemarkError(
                f"On vLLM, {self.files.name} gives the very results of its base, so it may not be applied. "
                "Leave out --backend."
            )
        return client

    def _serve(self, context: int, key: str) -> tuple[ServerProcess, int]:
        port, base = free_port(), self._base
        flags: Json = {"host": "127.0.0.1", "port": port, "served-model-name": _BASE, "dtype": self._dtype}
        # With `vllm`, the model's own penalties and cap are not taken as defaults.
        flags |= {"generation-config": "vllm", "max-model-len": context, "max-num-seqs": self._sequences}
        flags |= {"data-parallel-size": self._replicas, "api-server-count": 1}
        if self.arguments.drafts:
            flags["stream-interval"] = _STREAM_INTERVAL
        if gpus := self._vllm.gpus:
            free = min(gpu.free / gpu.total for gpu in gpus)
            flags["gpu-memory-utilization"] = round(_MEMORY_SHARE * free * self.memory_share, 3)
        if base.commit and not Path(base.source).exists():
            flags["revision"] = base.commit
        words = ["--trust-remote-code"] if base.trust_remote_code else []
        for adapter in self.files.adapters:
            rank = max([adapter["r"], *(adapter.get("rank_pattern") or {}).values()])
            flags["max-lora-rank"] = next((one for one in _LORA_RANKS if one >= rank), rank)
            words += ["--enable-lora", "--lora-modules", f"{_ADAPTER}={self.files.folder.resolve()}"]
        words += [f"--{name}={value}" for name, value in flags.items()]
        command = [self._vllm.python, "-P", "-m", "vllm.entrypoints.cli.main", "serve", base.source, *words]
        settings = {"VLLM_API_KEY": key, _INVARIANT: str(int(self._is_invariant))}
        return Process([*command, *self._extra.words], self._vllm.environment | settings), port

    def _failure(self, log: str) -> DevicemarkError:
        errors = " ".join(_errors(log)).lower()
        if self._is_invariant and _INVARIANT not in self._vllm.environment and "invarian" in errors:
            return _NotInvariant()
        return DevicemarkError(
            f"vLLM could not start on {self.files.name} ({_cause(log)}). Update vLLM, lower --batch-size or "
            "--max-tokens if memory is short, or leave out --backend."
        )


def _errors(log: str) -> list[str]:
    """Before the first traceback, it logs errors that it gets past."""
    return _ERROR.findall(log.partition("Traceback (most recent call last)")[2])


def _cause(log: str) -> str:
    """The first error is the cause. Later ones say only that the engine failed."""
    return next(iter(_errors(log) or log.strip().splitlines()[-1:]), "no output")[:300]


def _allow_many_connections() -> None:
    """Each request in flight is an open file, and the usual limit is 1,024."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
