"""Reading each family's calls, and proving that a template shows an item's tools and turns."""

import json

import pytest
from support.makers import TEMPLATES

from devicemark import DevicemarkError
from devicemark.chat.conversation import Renderer
from devicemark.chat.template import DUMMY_TURN, Template
from devicemark.chat.tool_calls import UnreadableCall, read_calls
from devicemark.core.messages import Message, ToolCall

ARGUMENTS = {
    "text": 'It\'s "café" 東京, a=b (c) [d] {e}: 50%',
    "digits": "007",
    "count": -3,
    "share": 0.25,
    "exact": True,
    "tags": ["a", "b c"],
    "place": {"name": "Tromsø", "at": [69.6, 18], "open": False},
}
TYPES = dict(zip(ARGUMENTS, ["string", "string", "integer", "number", "boolean", "array", "object"], strict=True))
CALLS = (ToolCall("math.hypot", ARGUMENTS, "call00001"), ToolCall("stop", {}, "call00002"))


def tool(name, types):
    properties = {name: {"type": kind, "description": name} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}


TOOLS = [tool("math.hypot", TYPES), tool("stop", {})]


def template(name):
    return Template((TEMPLATES / f"{name}.jinja").read_text("utf-8"), {"bos_token": "<s>", "eos_token": "</s>"})


def written_by(name, calls):
    """The assistant's turn, as the template itself renders it."""
    history = template(name).history([Message("assistant", "", calls).as_json()], {"tools": TOOLS})
    return history.rpartition(DUMMY_TURN["content"])[2]


def plain(calls):
    return [(call.name, call.arguments) for call in calls]


@pytest.mark.parametrize(
    "name",
    [
        *("qwen2_5", "qwen3", "qwen3_instruct_2507", "qwen3_5_think", "qwen3_coder", "nemotron_3_nano", "gemma4"),
        *("gemma4_v10", "lfm2_2_5_v2", "lfm2_2_5_v4", "llama3_2", "mistral_medium_3_5", "glm4_7", "olmo3_instruct"),
    ],
)
def test_a_call_that_the_template_renders_is_read_back_exactly(name):
    calls = CALLS[:1] if name == "llama3_2" else CALLS
    read = read_calls(written_by(name, calls), TOOLS, Renderer(template(name)).call_opener)
    # As JSON, in which 1 is not true.
    assert json.dumps(plain(read), sort_keys=True) == json.dumps(plain(calls), sort_keys=True)
    Renderer(template(name)).check([DUMMY_TURN], TOOLS, {})


@pytest.mark.parametrize(
    "text",
    [
        "<start_function_call>call:f{n:3,s:<escape>a, b<escape>}<end_function_call>",
        '<|tool_call|>[{"name": "f", "arguments": {"n": 3, "s": "a, b"}}]<|/tool_call|>',
        '<|tool_call|>[{"name": "f", "arguments": {"n": 3, "s": "a, b"}}]',
        '[TOOL_CALLS]f[ARGS]{"n": 3, "s": "a, b"}',
        "<|tool_call_start|>[f(n=3, s='a, b')]<|tool_call_end|>I have called it.",
        "[f(n=3, s='a, b')]I have called it.",
        "```python\nf(n=3, s='a, b')\n```",
        'Here: {"name": "f", "parameters": {"n": 3, "s": "a, b"}}',
        '<tool_call>{"name": "f", "arguments": "{\\"n\\": 3, \\"s\\": \\"a, b\\"}"}</tool_call>',
    ],
)
def test_other_forms(text):
    assert plain(read_calls(text)) == [("f", {"n": 3, "s": "a, b"})]


def test_a_quoted_number_stays_text_though_the_tool_takes_a_number():
    [call] = read_calls('<tool_call>{"name": "math.hypot", "arguments": {"count": "3"}}</tool_call>', TOOLS)
    assert call.arguments == {"count": "3"}


@pytest.mark.parametrize(
    "text", ["f(x) is the function.", "No tool fits [sorry].", '{"name": "Ada"}', "<think>[stop()]", ""]
)
def test_prose_and_open_thoughts_hold_no_call(text):
    assert read_calls(text, TOOLS) == []


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "f", "arguments": {"n": }}</tool_call>',
        '<tool_call>{"name": "f", "arguments": {"n": NaN}}</tool_call>',
        '<tool_call>{"name": "f", "arguments": {}}{"name": "g", "arguments": {}}</tool_call>',
        "<tool_call><function=f><parameter=n>3",
        "[f(n=1, n=2)]",
        "[f(n=" + "[" * 5000,
    ],
)
def test_broken_calls_are_unreadable(text):
    with pytest.raises(UnreadableCall):
        read_calls(text)


def test_a_call_in_another_familys_form_is_unreadable_to_the_models_app():
    with pytest.raises(UnreadableCall):
        read_calls("[stop()]", TOOLS, "<tool_call>")


def test_code_in_a_call_is_never_run(tmp_path):
    [call] = read_calls(f"[f(x=open({str(tmp_path / 'made')!r}, 'w'))]")
    assert call.arguments["x"].startswith("open(") and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["gemma3", "smollm2"])
def test_a_template_that_drops_tools_is_refused_with_the_remedy(name):
    with pytest.raises(DevicemarkError, match=r"drops its tools.*system prompt"):
        Renderer(template(name)).check([DUMMY_TURN], TOOLS, {})


def test_phi_gets_its_tools_in_the_system_message():
    renderer = Renderer(template("phi4_mini"))
    renderer.check([DUMMY_TURN], TOOLS, {})
    assert '<|tool|>[{"name": "math.hypot"' in renderer.prompt([DUMMY_TURN], TOOLS, {})


def test_earlier_calls_and_results_are_shown_or_refused():
    result = Message("tool", "It is 5.", tool_call_id="call00001", name="math.hypot")
    turns = [DUMMY_TURN, Message("assistant", "", CALLS[:1]).as_json(), result.as_json()]
    for name in ("qwen3", "gemma4", "llama3_2", "lfm2_2_5_v4"):
        (renderer := Renderer(template(name))).check(turns, TOOLS, {})
        assert "Tromsø" in renderer.prompt(turns, TOOLS, {})
    with pytest.raises(DevicemarkError, match="drops its earlier `tool_calls`"):
        Renderer(template("smollm2")).check(turns, None, {})
