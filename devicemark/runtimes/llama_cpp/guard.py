"""Runs a command for as long as standard input stays open.

The pipe closes however our process ends, `kill -9` included, so a server can never be left behind.
"""

import signal
import subprocess
import sys
import threading


def main() -> int:
    signal.signal(signal.SIGINT, lambda *_: None)
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: child.kill())

    def stop_at_end_of_input() -> None:
        with open(0, "rb", buffering=0) as pipe:
            pipe.read()
        child.kill()

    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    return child.wait()


if __name__ == "__main__":
    sys.exit(main())
