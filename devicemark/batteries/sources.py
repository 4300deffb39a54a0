"""The pinned data sets, from a local folder, the Hub or GitHub."""

import hashlib
import os
from dataclasses import asdict, dataclass
from pathlib import Path

from devicemark.support import hub
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError, first_line
from devicemark.support.files import file_hash, read_rows, user_cache, write_whole

DATA_DIR_VARIABLE = "DEVICEMARK_DATA_DIR"
GITHUB_FILES = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Source:
    dataset: str
    file: str
    revision: str
    licence: str
    sha256: str | None = None

    def describe(self) -> Json:
        return asdict(self)

    def locate(self, data_dir: Path | None) -> Path:
        local = data_dir / self.dataset / self.file if data_dir else None
        path = local if local and local.is_file() else self._download(data_dir)
        if self.sha256 and file_hash(path) != self.sha256:
            raise DevicemarkError(
                f"{path} is not {self.dataset} at revision {self.revision}: its sha256 should be {self.sha256}. "
                "Delete it and download it again."
            )
        return path

    def rows(self, data_dir: Path | None) -> list[Json]:
        path = self.locate(data_dir)
        if not self.file.endswith(".parquet"):
            return [row for _, row in read_rows(path)]
        import pyarrow.parquet

        try:
            return list(pyarrow.parquet.ParquetFile(path).read().to_pylist())
        except (OSError, ValueError) as error:
            raise DevicemarkError(f"{path} is not a readable parquet file. Download it again.") from error

    def _download(self, data_dir: Path | None) -> Path:
        try:
            return hub.fetch(self.dataset, self.file, self.revision, "dataset")
        except hub.HubError as error:
            raise self._unavailable(data_dir, str(error), "the Hub") from error

    def _unavailable(self, data_dir: Path | None, reason: str, host: str) -> DevicemarkError:
        looked = f"it is not in {data_dir}, and " if data_dir else ""
        return DevicemarkError(
            f"Cannot get the data set {self.dataset}: {looked}{reason}. Either give this machine access to {host}, "
            f"or put the file at DIR/{self.dataset}/{self.file} and pass --data-dir DIR (or set {DATA_DIR_VARIABLE}). "
            "`--battery fresh` and `--battery arith-fresh` need no data."
        )


class GitHubSource(Source):
    def describe(self) -> Json:
        return asdict(self) | {"host": "GitHub"}

    def _download(self, data_dir: Path | None) -> Path:
        import httpx

        url = f"{GITHUB_FILES}/{self.dataset}/{self.revision}/{self.file}"
        try:
            if not (path := user_cache() / "data" / f"{self.sha256}.jsonl").exists():
                content = httpx.get(url, follow_redirects=True, timeout=hub.ANSWER_SECONDS).raise_for_status().content
                if hashlib.sha256(content).hexdigest() != self.sha256:
                    raise ValueError("another file came in its place")
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, content)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ImportError, ValueError) as error:
            raise self._unavailable(data_dir, f"it could not be downloaded ({first_line(error)})", url) from error
        return path


def data_folder(given: str | Path | None) -> Path | None:
    chosen = given or os.environ.get(DATA_DIR_VARIABLE)
    if not chosen:
        return None
    path = Path(chosen).expanduser()
    if not path.is_dir():
        raise DevicemarkError(f"The data folder {path} does not exist. Correct --data-dir or {DATA_DIR_VARIABLE}.")
    return path.resolve()


SOURCES = {
    "ifeval": Source(
        "google/IFEval",
        "ifeval_input_data.jsonl",
        "966cd89545d6b6acfd7638bc708b98261ca58e84",
        "Apache-2.0",
        "6a85310ca8ce15eff755aa08a3a4ff931c7e273e7515ebb3c492ea85fd8288f2",
    ),
    "mmlu_pro": Source(
        "TIGER-Lab/MMLU-Pro",
        "data/test-00000-of-00001.parquet",
        "b189ec765aa7ed75c8acfea42df31fdae71f97be",
        "MIT",
        "0e24a191921c2f453518a537a8b2117bd137e7714d4ef1565e9ba06c1ecb9ad8",
    ),
    "math": Source(
        "HuggingFaceH4/MATH-500",
        "test.jsonl",
        "6e4ed1a2a79af7d8630a6b768ec859cb5af4d3be",
        "MIT",
        "35dc41080a3680858b27fa7e0533d2d547825316fc5dafe5d316f4ccc5a06132",
    ),
}
