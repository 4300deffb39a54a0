"""Fetching NLTK's English sentence tokenizer. NLTK's own downloader does not work behind a proxy."""

import io
import tempfile
import zipfile
from pathlib import Path

import httpx

from devicemark.support.errors import DevicemarkError, first_line

PUNKT_URL = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/tokenizers/punkt_tab.zip"
_ENGLISH = "punkt_tab/english/"


def fetch_punkt(cache: Path) -> None:
    try:
        response = httpx.get(PUNKT_URL, follow_redirects=True, timeout=8).raise_for_status()
        (cache / "tokenizers" / _ENGLISH).mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(io.BytesIO(response.content)) as archive, tempfile.TemporaryDirectory(dir=cache) as staged:
            archive.extractall(staged, [name for name in archive.namelist() if name.startswith(_ENGLISH)])
            # Moved in whole, since a partly written table would load and miscount sentences.
            for table in Path(staged, _ENGLISH).iterdir():
                table.replace(cache / "tokenizers" / _ENGLISH / table.name)
    except (httpx.HTTPError, httpx.InvalidURL, zipfile.BadZipFile, OSError, ImportError, ValueError) as error:
        raise no_punkt(f"{type(error).__name__}: {first_line(error)}") from error


def no_punkt(reason: str) -> DevicemarkError:
    return DevicemarkError(
        f"IFEval needs NLTK's punkt_tab, and it could not be downloaded ({reason}). Either let this machine reach "
        f"{PUNKT_URL}, through HTTPS_PROXY if it needs a proxy, or put it at DIR/nltk_data/tokenizers/punkt_tab and "
        "pass --data-dir DIR (or set DEVICEMARK_DATA_DIR). `--battery fresh` does not need it."
    )
