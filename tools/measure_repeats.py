"""How often a server is taken to hold other weights than wrote a run, by which `pipeline/repeats.py` is set.

    python tools/measure_repeats.py --server URL --model M RUN...

Give it runs that a server wrote: of this server's weights for the false alarms, and of others for the misses. Only the
replies decide, and not what the server says of its model.
"""

import argparse
from contextlib import closing

from devicemark.options import ChatOptions, ModelOptions, RuntimeOptions, ServerOptions
from devicemark.records import PROTOCOL_CAP, Reply
from devicemark.runner.same_model import SameModel
from devicemark.runtimes import open_speaker
from devicemark.runtimes.speakers.seam import Request
from devicemark.store.journal import read_journal
from devicemark.store.remote import open_folder
from devicemark.support.reporter import Reporter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--server", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--route")
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--rounds", type=int, default=1)
    given = vars(parser.parse_args())
    options = ModelOptions.pick(given), RuntimeOptions(), ServerOptions.pick(given), ChatOptions()
    with closing(open_speaker(*options, Reporter())) as speaker:
        assert speaker.server
        for run in map(open_folder, given["runs"]):
            setup, rows = run.setup, {row.id: row for row in run.rows}
            cap, stored = setup.max_tokens or PROTOCOL_CAP, {}
            for key, line in read_journal(run.path).items():
                stored[Request(key, rows[key].prompt or "", cap, rows[key].system or setup.system)] = Reply.from_row(
                    line
                )
            speaker.settle(run.thinks, setup.chat.as_json() if setup.chat else None)
            checks = (SameModel(speaker, speaker.server, run.thinks) for _ in range(given["rounds"]))
            rejected = sum(not check.wrote(stored, setup.repeatability) for check in checks)
            print(f"{run.name} ({setup.repeatability}): other weights in {rejected} of {given['rounds']} rounds.")


if __name__ == "__main__":
    main()
