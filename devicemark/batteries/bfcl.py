"""The five written single-turn categories of BFCL v4, the Berkeley Function Calling Leaderboard."""

import json
from pathlib import Path

from devicemark.batteries.battery import Battery
from devicemark.batteries.sources import GitHubSource
from devicemark.core.item import Item
from devicemark.core.messages import Message
from devicemark.tasks.tool_call import BfclItem

BFCL_VERSION = "bfcl-v4-written"
_COMMIT, _FOLDER = "6ea57973c7a6097fd7c5915698c54c17c5b1b6c8", "berkeley-function-call-leaderboard/bfcl_eval/data"
# The sha256 of each category's questions, and of its golds.
_HASHES = {
    "simple_python": (
        "82dd63ba502eb2520c6b5d1d9a5c4b590e03ff261565175561f6228a367d1991",
        "90cd5bc653690ee8e459b5b3f3fc9458606f7f3fcbf795bb51b7dc581f8c86dc",
    ),
    "multiple": (
        "aef168155ebd74b7ac2401198b201343bc7d16d7a3d7e0d4e6d8ee82c6969b2a",
        "244e00ce9395df948bcafc7bee64e8f9c87ef70887587d83cae45b13699f3047",
    ),
    "parallel": (
        "19f51a82eff42e5d62541aa500115a056eb78f437c2ba1f10415fd7c8e5dda84",
        "8a6aa19c1adddc6a5a2f7e40f9dbf30cc7e95815e7b830c90589ab318229e0f0",
    ),
    "parallel_multiple": (
        "8863ea8433239f55c5f016154cf0830853c89f693c6ea270396a2fa121960579",
        "5ebf24f458c1f16300c05505d83d6f0a1b68b79be273a033febd0d4f840507e3",
    ),
    "irrelevance": ("2b6ed4c2e992cdcf5f1678a701851f944bef7550ee026ed1ddb89efed5be01a6", None),
}
CATEGORIES = tuple(_HASHES)


def bfcl(data_dir: Path | None) -> Battery:
    items, sources = list[Item](), {}
    for test, (of_questions, of_golds) in _HASHES.items():
        source = _source(f"BFCL_v4_{test}.json", of_questions)
        golds = _source(f"possible_answer/BFCL_v4_{test}.json", of_golds).rows(data_dir) if of_golds else []
        by_id, sources[test] = {row["id"]: row["ground_truth"] for row in golds}, source.describe()
        for row in source.rows(data_dir):
            [turns], tools = row["question"], [{"type": "function", "function": one} for one in row["function"]]
            gold = json.dumps(by_id[row["id"]] if of_golds else [], ensure_ascii=False)
            items.append(BfclItem(test, row["id"], tuple(map(Message.from_json, turns)), "", gold, tools=tools))
    return Battery("bfcl", BFCL_VERSION, "BFCL v4 (five written categories)", items, sources)


def _source(file: str, sha256: str) -> GitHubSource:
    return GitHubSource("ShishirPatil/gorilla", f"{_FOLDER}/{file}", _COMMIT, "Apache-2.0", sha256)
