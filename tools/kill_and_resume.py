"""Kill one run at random moments, again and again, and compare its end with that of an unbroken run.

python tools/kill_and_resume.py --model M --battery fresh --limit 70 --max-tokens 12 --batch-size 2
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from devicemark.store.journal import read_journal

KILLS = 20


def main() -> int:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "devicemark", "run", *sys.argv[1:], "--no-reuse", "--out", out, "--name"]
        whole, broken = Path(out, "whole"), Path(out, "broken")
        start = time.monotonic()
        subprocess.run([*command, "whole"], check=True)
        between_replies = (time.monotonic() - start) / len(read_journal(whole))
        for kill in range(KILLS):
            before = len(read_journal(broken))
            with subprocess.Popen([*command, "broken"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
                # Most kills wait for a new reply, or nearly all would fall in the start-up.
                while kill % 4 and len(read_journal(broken)) == before and run.poll() is None:
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, between_replies if kill % 4 else 15))
                if run.poll() is not None:
                    sys.exit(f"The run ended by itself before kill {kill + 1}. Raise --limit.")
                run.kill()
            print(f"Kill {kill + 1}: {len(read_journal(broken))} replies kept.")
        subprocess.run([*command, "broken"], check=True)
        same = all(
            (whole / name).read_bytes() == (broken / name).read_bytes() for name in ("items.jsonl", "scores.json")
        )
    print("The two runs are the same, byte for byte." if same else "The two runs DIFFER.")
    return int(not same)


if __name__ == "__main__":
    sys.exit(main())
