"""The check `tool_call`, and BFCL's rules."""

import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from support.commands import as_json, devicemark, read_rows, recompute, write_rows

import devicemark as api
from devicemark.batteries import load_battery, sources
from devicemark.core.messages import conversation
from devicemark.tasks.scorer import Scorer
from devicemark.tasks.tool_call import BfclItem

PROPERTIES = {"room": {"type": "string"}, "to": {"type": "number"}, "slowly": {"type": "boolean", "default": False}}
TOOLS = [
    {"name": "dim", "parameters": {"type": "object", "properties": PROPERTIES, "required": ["room"]}},
    {"name": "lock"},
]
HALL = "dim(room='Hall 1.5', to=2)"


@pytest.mark.parametrize(
    ("gold", "reply", "cause"),
    [
        (HALL, '<tool_call>{"name": "dim", "arguments": {"to": 2.0, "room": "Hall 1.5"}}</tool_call>', None),
        (HALL, "[dim(room='Hall 1.5', to=2, slowly=False)]", None),
        (HALL, "[dim(room='Hall 1.5', to=2, slowly=0)]", "wrong_arguments"),
        (HALL, "[dim(room='Hall 15', to=2)]", "wrong_arguments"),
        (HALL, "[dim(room='Hall 1.5', to='2')]", "wrong_arguments"),
        (HALL, "[dim(room='Hall 1.5')]", "wrong_arguments"),
        (HALL, "[dim(room='Hall 1.5', to=1+1)]", "unreadable_call"),
        (HALL, '<tool_call>{"name": "dim", </tool_call>', "unreadable_call"),
        (HALL, "[lock()]", "wrong_tool"),
        (HALL, "I have dimmed it.", "no_call"),
        (HALL, f"[{HALL}, {HALL}]", "unwanted_call"),
        (HALL, "", "no_answer"),
        (f"{HALL}, lock()", f"[lock(), {HALL}]", None),
        (f"{HALL}, lock()", "[lock()]", "no_call"),
        ([[{"name": "lock"}], []], "Are you sure?", None),
        ([[{"name": "lock"}], []], "[lock()]", None),
        ([{"type": "function", "function": {"name": "dim", "arguments": '{"room": "a"}'}}], "[dim(room='a')]", None),
        ([], "I cannot do that.", None),
        ("No call", "[lock()]", "unwanted_call"),
        ([], "<tool_call>{", "unwanted_call"),
        ([], "", "no_answer"),
        ("Done", "done.", None),
        ("Done", 'Done\n<tool_call>{"name": "lock"}</tool_call>', "unwanted_call"),
    ],
)
def test_each_cause_of_loss(tmp_path, gold, reply, cause):
    battery = write_rows(tmp_path / "b", [{"prompt": "?", "tools": TOOLS, "gold": gold}])
    [row] = api.score([{"key": 1, "reply": reply}], battery=battery, name="run", out=tmp_path).items
    assert (row["correct"], row["cause"]) == (cause is None, cause)


def test_a_capped_reply_is_never_right_and_a_servers_calls_are_read(tmp_path):
    battery = write_rows(tmp_path / "b", [{"prompt": "?", "tools": TOOLS, "gold": gold} for gold in ([], "lock()")] * 2)
    served = [{"id": "1", "type": "function", "function": {"name": "lock", "arguments": "{}"}}]
    replies = [{"reply": "Well", "capped": True}, {"reply": "[lock()]", "capped": True}]
    replies += [{"reply": "No.", "tool_calls": None}, {"reply": None, "tool_calls": served}]
    run = api.score([{"key": key} | one for key, one in enumerate(replies, 1)], battery=battery, name="r", out=tmp_path)
    assert [row["cause"] for row in run.items] == ["capped", "capped", None, None]
    assert api.verify(run, battery=battery)["status"] == "sound"


@pytest.mark.parametrize(
    ("schema", "accepted", "right", "wrong"),
    [
        ({"type": "string"}, ["New York, NY"], ["x='new-york NY'"], ["x='York'", "", "x='New York, NY', y=1"]),
        ({"type": "integer"}, [3, ""], ["x=3", ""], ["x='3'", "x=3.0"]),
        ({"type": "float"}, [3.0], ["x=3"], ["x=3.0001"]),
        ({"type": "boolean"}, [True], ["x=True"], ["x=true", "x=1"]),
        ({"type": "array", "items": {"type": "float"}}, [[1.0, 2.0]], ["x=[1.0, 2.0]"], ["x=[1, 2]", "x=[2.0, 1.0]"]),
        ({"type": "tuple", "items": {"type": "integer"}}, [[1, 2]], ["x=(1, 2)", "x=[1, 2]"], ["x=(1,)"]),
        ({"type": "array", "items": {"type": "float"}}, ["my_data"], ["x=my_data"], ["x='mydata'"]),
        ({"type": "dict"}, [{"a": ["B c"], "d": [1, ""]}], ["x={'a': 'bc'}"], ["x={'d': 1}", "x={'a': 'bc', 'e': 1}"]),
    ],
)
def test_bfcls_rules(schema, accepted, right, wrong):
    tools = [
        {"type": "function", "function": {"name": "f", "parameters": {"properties": {"x": schema}, "required": []}}}
    ]
    item = BfclItem("multiple", "1", conversation("?"), "", json.dumps([{"f": {"x": accepted}}]), tools=tools)
    with Scorer([item]) as scorer:
        assert [one for one in right + wrong if scorer.verdict(item, f"[f({one})]").correct] == right


@pytest.mark.parametrize(
    # The one difference is an argument written as `5*12+11`, which BFCL evaluates.
    ("model", "differing"),
    [("qwen3-4b-instruct", ["parallel_multiple_180"]), ("qwen3-8b", [])],
)
def test_real_replies_get_the_official_verdicts(reference, data_dir, tmp_path, model, differing):
    replies = reference / f"replies/bfcl_{model}.jsonl"
    official = {row["key"]: row["official_correct"] for row in read_rows(replies)}
    rows = [{"key": row["key"], "reply": row["answer"]} for row in read_rows(replies)]
    run = api.score(rows, battery="bfcl", name=model, out=tmp_path)
    assert [row["key"] for row in run.items if row["correct"] != official[row["key"]]] == differing
    assert [test["n"] for test in run.scores["tests"].values()] == [400, 200, 200, 200, 240]
    assert run.setup["deviations"] == [] and "not the score on its leaderboard" in (run.path / "README.md").read_text()
    assert "AGREE" in recompute(run.path) and api.verify(run)["gaps"] == []
    devicemark("export", run.path, "--no-text", "--out", tmp_path / "bare")
    assert "triangle" not in (tmp_path / "bare" / model / "items.jsonl").read_text()
    assert as_json("verify", tmp_path / "bare")["sound"]


def test_an_empty_or_capped_reply_fails_irrelevance(data_dir):
    item = load_battery("bfcl", data_dir).items[-1]
    with Scorer([item]) as scorer:
        replies = [("No tool fits.", False), ("<tool_call>{", False), ("", False), ("No tool", True)]
        assert [scorer.verdict(item, *reply).correct for reply in replies] == [True, True, False, False]


def test_a_file_on_github_is_fetched_by_its_commit_and_kept_only_with_its_hash(tmp_path, monkeypatch):
    (served := tmp_path / "site/owner/name/abc/data").mkdir(parents=True)
    content = write_rows(served / "rows.json", [{"id": 1}]).read_bytes()
    source = partial(sources.GitHubSource, "owner/name", "data/rows.json", "abc", "MIT")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(sources, "GITHUB_FILES", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        with pytest.raises(api.DevicemarkError, match=r"another file came.*--data-dir"):
            source("0" * 64).rows(None)
        assert source(hashlib.sha256(content).hexdigest()).rows(None) == [{"id": 1}]
        server.shutdown()
    assert source(hashlib.sha256(content).hexdigest()).rows(None) == [{"id": 1}]
