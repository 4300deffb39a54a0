"""Conversations and tool calls, from the command to the folder, on a real model and on real servers."""

import json

import pytest
from support.caller import BATTERY, CASES, THOUGHT, TOOLS
from support.chat_stand_ins import OpenAiStandIn
from support.commands import as_json, devicemark, read_rows, recompute, refusal, write_rows
from support.servers import real_server

import devicemark as api
from devicemark.core.reply import Reply
from devicemark.runtimes.http.chat_api import Message, Transcript


@pytest.fixture
def command(tmp_path):
    battery = write_rows(tmp_path / "b", BATTERY)
    return ["run", "--battery", battery, "--max-tokens", 64, "--out", tmp_path, "--name", "run"]


def assert_as_taught(folder, thought=""):
    rows = [(row["thinking"], row["answer"].replace(" ", ""), row["cause"]) for row in api.load(folder).items]
    assert rows == [(thought, reply.replace(" ", ""), cause) for _, reply, cause in CASES]


def test_every_command_takes_a_run_with_tools(caller, command, tmp_path):
    devicemark(*command, "--model", caller, "--thinking", "both")
    assert_as_taught(run := tmp_path / "run")
    assert_as_taught(thinking := tmp_path / "run__thinking", THOUGHT)
    report = api.verify(thinking, battery=tmp_path / "b", model=caller)
    assert (report["status"], report["gaps"], report["reading"]["passed"]) == ("sound", [], 5)
    assert "AGREE" in recompute(run) and api.load(run).items == api.score(run).items
    assert as_json("compare", run, thinking)["causes"]["wrong_arguments"] == {"a": 1, "b": 1, "difference": 0}
    shown = devicemark("show", run, "--cause", "wrong_arguments").stdout
    assert "tools: timer(minutes)" in shown and "read as: timer(minutes=1)" in shown
    assert "assistant: timer(minutes=5)\n      tool: The timer" in devicemark("show", run, "--key", 4).stdout
    devicemark("board", run, "--out", tmp_path / "site")
    devicemark("export", run, "--no-text", "--out", tmp_path / "site/bare")
    assert not any(
        b"minutes=" in path.read_bytes() or b"noon" in path.read_bytes() for path in tmp_path.glob("site/**/*.*")
    )
    assert api.verify(tmp_path / "site/bare/run", battery=tmp_path / "b")["status"] == "sound"


@pytest.mark.parametrize("field", ["tools", "messages"])
def test_verify_sees_an_edit_to_what_was_asked(caller, command, tmp_path, field):
    devicemark(*command, "--model", caller)
    rows = read_rows(tmp_path / "run/items.jsonl")
    rows[3][field] = json.loads(json.dumps(rows[3][field]).replace("minutes", "hours"))
    write_rows(tmp_path / "run/items.jsonl", rows)
    assert f"its {field} is not the battery's" in api.verify(tmp_path / "run", battery=tmp_path / "b")["problems"][0]


def test_a_budget_closes_the_thought_of_a_conversation(caller, command, tmp_path):
    devicemark(*command, "--model", caller, "--thinking", "on", "--thinking-budget", "4,none")
    assert all(row["thought_cut"] for row in api.load(tmp_path / "run__budget4").items)
    assert api.verify(tmp_path / "run__budget4", model=caller)["reading"]["passed"] == 5


def test_other_tools_are_another_question(caller, command, tmp_path):
    devicemark(*command, "--model", caller)
    edited = json.loads(json.dumps(BATTERY).replace("Sets one.", "Sets a timer."))
    run = api.run(caller, battery=write_rows(tmp_path / "edited", edited), max_tokens=64, out=tmp_path)
    assert run.setup["reused_items"] == 1


def test_a_model_whose_template_drops_tools_is_refused_before_any_folder(thinkers, command, tmp_path):
    assert "drops its tools" in refusal(*command, "--model", thinkers / "plain")
    assert not (tmp_path / "run").exists()


def test_a_server_that_drops_tools_is_refused(command):
    with OpenAiStandIn() as server:
        assert "The server drops the tools" in refusal(*command, "--model", "tiny", "--server", server.url)


def test_prompts_gives_what_to_send(tmp_path):
    first, *_, last = api.prompts(write_rows(tmp_path / "b", BATTERY), system="Be kind.")
    assert (first["tools"], first["messages"][0]) == (TOOLS, {"role": "system", "content": "Be kind."})
    assert last["messages"][1:] == BATTERY[-1]["messages"] and "tools" not in last


@pytest.mark.parametrize("indices", [(0, 0, 1), (0, 0, 0)])
def test_streamed_calls_are_put_together_however_they_are_numbered(indices):
    transcript = Transcript(lambda count: None)
    deltas = [{"name": "f", "arguments": '{"a":'}, {"arguments": " 1}"}, {"name": "g", "arguments": ""}]
    for index, delta in zip(indices, deltas, strict=True):
        transcript.add(Message.model_validate({"tool_calls": [{"index": index, "function": delta}]}))
    calls = api.tool_calls(transcript.reply(Reply()).text)
    assert calls == [{"name": "f", "arguments": {"a": 1}}, {"name": "g", "arguments": {}}]


def test_a_gguf_and_llama_servers_chat_route(caller, llama_server, command, tmp_path):
    from support.gguf_writer import write_ggufs

    write_ggufs({caller: (gguf := tmp_path / "caller.gguf")})
    devicemark(*command, "--model", gguf)
    assert_as_taught(tmp_path / "run")
    with real_server(llama_server, "--model", gguf, "--jinja", "--ctx-size", 2048) as url:
        devicemark(*command, "--model", "caller", "--server", url, "--route", "chat", "--name", "chat")
    assert_as_taught(tmp_path / "chat")
    assert api.verify(tmp_path / "chat", model=caller)["status"] == "unproven"
