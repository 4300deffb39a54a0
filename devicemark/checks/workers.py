"""The worker processes of one scorer, each started when it is first needed."""

from pathlib import Path

from devicemark.checks.worker import Call, Worker


class Workers:
    def __init__(self, data_dir: Path | None) -> None:
        self.data_dir = data_dir
        self._workers: dict[str, Worker] = {}

    def get(self, module: str, self_tests: list[Call]) -> Worker:
        if module not in self._workers:
            self._workers[module] = Worker(module, self_tests)
        return self._workers[module]

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
