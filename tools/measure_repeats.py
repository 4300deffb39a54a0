"""How often a server is taken to hold other weights than wrote a run, by which `pipeline/repeats.py` is set.

    python tools/measure_repeats.py --server URL --model M RUN...

Give it runs that a server wrote: of this server's weights for the false alarms, and of others for the misses. Only the
replies decide, and not what the server says of its model.
"""

import argparse
from contextlib import closing

from devicemark.core.messages import conversation
from devicemark.core.protocol import PROTOCOL_CAP
from devicemark.core.request import Decoding, Request
from devicemark.core.spec import RunSpec
from devicemark.runner.same_model import SameModel
from devicemark.runtimes import open_runtime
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
    with closing(open_runtime(RunSpec.from_json(given), Reporter())) as runtime:
        assert runtime.server
        for run in map(open_folder, given["runs"]):
            setup, results, stored = run.config, {result.id: result for result in run.results}, {}
            decoding = Decoding(setup.max_tokens or PROTOCOL_CAP, setup.thinks)
            for item, reply in read_journal(run.path).items():
                messages = conversation(results[item].prompt or "", results[item].system or setup.system)
                stored[Request(item, messages, decoding)] = reply
            runtime.configure(setup.thinks, setup.chat)
            checks = (SameModel(runtime, runtime.server) for _ in range(given["rounds"]))
            rejected = sum(not check.wrote(stored, setup.repeatability) for check in checks)
            print(f"{run.name} ({setup.repeatability}): other weights in {rejected} of {given['rounds']} rounds.")


if __name__ == "__main__":
    main()
