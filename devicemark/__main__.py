"""The start of the command, which makes Ctrl-C clean from its first import on."""

import gc
import signal
import sys

INTERRUPTED = 130


def main() -> None:
    heard: list[int] = []

    def interrupt(number: int, _: object) -> None:
        heard.append(number)
        raise KeyboardInterrupt

    # Importing torch and transformers makes a million objects, and the usual threshold would scan them again and again.
    gc.set_threshold(100_000)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from devicemark import cli

        cli.main(was_interrupted=lambda: bool(heard))
    except BaseException:
        # A library that is interrupted while it loads may raise anything.
        if not heard:
            raise
    finally:
        # The last collection would spend seconds on a model's objects, which end with the process anyway.
        gc.freeze()
    if heard:
        print("Interrupted. Finished work is kept: give the same command again to resume.", file=sys.stderr)
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
