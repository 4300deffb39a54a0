"""Trains the tests' thinker, and exports it as tests/cases/litert/thinker.litertlm. Run it when its script changes.

python tools/make_litert_thinker.py EXPORTER/bin/python
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def main(exporters_python: str) -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from support.litert import CONTEXT, THINKER
    from support.thinker import train

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train(folder)
        settings = ["--quantization_recipe=", f"--cache_length={CONTEXT}", "--prefill_lengths=[32]"]
        export = [exporters_python, ROOT / "tools/export_litert.py", folder / "plain", folder / "exported"]
        subprocess.run([*export, *settings], check=True)
        shutil.copy(folder / "exported/model.litertlm", THINKER)


if __name__ == "__main__":
    main(*sys.argv[1:])
