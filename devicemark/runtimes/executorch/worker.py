"""Runs one .pte for devicemark. The Python that has ExecuTorch runs this file, so it imports nothing of ours.

Usage: worker.py PTE THREADS. It writes a line of JSON when it is ready, and then one for each line that it reads.
"""

import base64
import json
import os
import sys
from importlib import import_module, metadata
from typing import Any


class Model:
    def __init__(self, path: str, threads: int) -> None:
        self._torch: Any = import_module("torch")
        # The attention kernel uses torch's threads, which spin while they wait and starve the other workers.
        self._torch.set_num_threads(threads)
        bindings = import_module("executorch.extension.pybindings.portable_lib")
        # Importing these registers their kernels.
        import_module("executorch.extension.llm.custom_ops.custom_ops")
        import_module("executorch.kernels.quantized")
        bindings._unsafe_reset_threadpool(threads)
        self._runtime, self._path = import_module("executorch.runtime").Runtime.get(), path
        self._load()
        # Convolution state, as in LFM2, is not reset at position 0, and would leak from one item into the next.
        fresh = self._logits([1], [0])
        self._logits([2], [1])
        self.keeps_state = not self._torch.equal(fresh, self._logits([1], [0]))
        self.settings = {"reloaded_for_each_item": self.keeps_state, "threads_each": self._torch.get_num_threads()}

    def step(self, ids: list[int], positions: list[int], with_logits: bool) -> dict[str, object]:
        """The likeliest `token`, or None if the logits are NaN or infinite."""
        if positions[0] == 0 and self.keeps_state:
            self._load()
        logits = self._logits(ids, positions)
        encoded = base64.b64encode(logits.float().numpy().tobytes()).decode() if with_logits else None
        return {"token": int(logits.argmax()) if logits.max().isfinite() else None, "logits": encoded}

    def _load(self) -> None:
        # Free the old weights first, so that memory never holds both.
        self._forward: Any = None
        self._program: Any = None
        self._program = self._runtime.load_program(self._path)
        self._forward = self._program.load_method("forward")

    def _logits(self, ids: list[int], positions: list[int]) -> Any:
        logits = self._forward.execute([self._torch.tensor([ids]), self._torch.tensor(positions)])[0]
        return logits.reshape(-1, logits.shape[-1])[-1].clone()


def main() -> None:
    # Whatever a library prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def answer(**fields: object) -> None:
        print(json.dumps(fields), file=answers, flush=True)

    try:
        model = Model(sys.argv[1], int(sys.argv[2]))
        answer(executorch=metadata.version("executorch"), **model.settings)
        for line in sys.stdin:
            answer(**model.step(**json.loads(line)))
    except Exception as error:
        answer(error=str(error) or type(error).__name__, on_import=isinstance(error, ImportError | OSError))


if __name__ == "__main__":
    main()
