"""Reading the tool calls in an answer, in each family's own form."""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

from devicemark.chat.call_values import Scanner, is_literal
from devicemark.chat.families import MARKERS
from devicemark.chat.markers import opens
from devicemark.chat.split import Splitter
from devicemark.core.messages import ToolCall, Tools
from devicemark.support.data import Json, refuse_constant

_NAME = r"[^\W\d][\w.-]*"
_PYTHON_CALL = re.compile(rf"({_NAME})\(")
_GEMMA_CALL = re.compile(r"call:([^\s{]+)(?=\{)")
_MISTRAL_CALL = re.compile(rf"({_NAME})(?:\[CALL_ID\]\w+)?\[ARGS\]")
_FUNCTION_TAG = re.compile(r"<function=([^>\n]+)>")
_PARAMETER_TAG = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_GLM_CALL = re.compile(rf"({_NAME})\s*(?=<arg_key>|</tool_call>)")
_GLM_PARAMETER = re.compile(r"<arg_key>([^<]+)</arg_key>\s*<arg_value>(.*?)</arg_value>", re.DOTALL)
_BARE_JSON = re.compile(
    r'\{\s*(?:"type"\s*:\s*"function"\s*,\s*)?(?:"name"\s*:\s*"[^"]*"\s*,\s*)?"(?:arguments|parameters)"\s*:\s*[{"]'
)
_BARE_PYTHON = re.compile(
    rf"[\s`]*(?:(?:python|tool_code)\s+|<\|python_tag\|>)?(?=(\[\s*)?({_NAME})\((\s*[\w-]+\s*=)?)"
)
_END = re.compile(r"(?:<|\Z)")


class UnreadableCall(Exception):
    """The answer begins a call that an app could not carry out."""


def read_calls(
    answer: str, tools: Tools | None = None, own_opener: str | None = None, strict_python: bool = False
) -> list[ToolCall]:
    """`tools` give the types of values that are written as plain text.

    `own_opener` is how the model's template begins a call. Its app looks for that, so another form is unreadable.
    With `strict_python`, `true` is no value in a call that has no marker.
    """
    if any(opens(answer, markers) for markers in MARKERS):
        answer = Splitter(True).split_text(answer).answer
    reader = _Reader(answer, tools or ())
    try:
        calls = reader.marked() if _OPENER.search(answer) else reader.bare(strict_python)
    except (ValueError, RecursionError) as error:
        raise UnreadableCall from error
    if calls and own_opener and own_opener not in answer:
        raise UnreadableCall
    return calls


def written_call(name: str, arguments: str) -> str:
    """In the commonest form, for a call that came apart from the text. `arguments` is JSON, or was meant to be."""
    return f'<tool_call>\n{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": {arguments}}}\n</tool_call>'


def call_from_json(value: Any) -> ToolCall:
    """Raises ValueError unless it has a name, and any arguments are an object or the JSON text of one."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = {"id": value.get("id"), **value["function"]}
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        raise ValueError("a call is an object with `name` and `arguments`")
    arguments = value.get("arguments", value.get("parameters"))
    if arguments is None and value.keys() - {"name", "id", "type", "arguments", "parameters"}:
        raise ValueError("a call's arguments go in `arguments`")
    arguments = _DECODER.decode(arguments) if isinstance(arguments, str) and arguments else arguments
    if not isinstance(arguments, dict) and arguments not in (None, ""):
        raise ValueError("a call's `arguments` must be an object")
    return ToolCall(value["name"], arguments or {}, str(value["id"]) if value.get("id") else None)


def parameters_of(tools: Tools, name: str) -> Json | None:
    """The schema of a tool's arguments. None if there is no such tool."""
    functions = (tool["function"] for tool in tools if tool["function"]["name"] == name)
    return next((function.get("parameters") or {} for function in functions), None)


def types_of(schema: object) -> set[str]:
    """Empty where the schema does not say."""
    if not isinstance(schema, dict):
        return set()
    stated = schema.get("type") or ("string" if all(isinstance(one, str) for one in schema.get("enum", [0])) else [])
    others = [types_of(one) for one in schema.get("anyOf") or schema.get("oneOf") or ()]
    return set(map(str, stated if isinstance(stated, list) else [stated])).union(*others if all(others) else ())


class _Reader:
    def __init__(self, text: str, tools: Tools) -> None:
        self._text, self._tools = text, tools

    def marked(self) -> list[ToolCall]:
        """A closing marker is not needed: Phi-4-mini often leaves it out."""
        calls, at = [], 0
        while opener := _OPENER.search(self._text, at):
            is_gemma, is_lfm = _FORMS[opener[0]] is _Reader._gemma, opener[0] == "<|tool_call_start|>"
            scanner = Scanner(self._text, opener.end(), is_gemma, is_lfm)
            calls += _FORMS[opener[0]](self, scanner)
            at = scanner.at
        return calls

    def bare(self, strict_python: bool) -> list[ToolCall]:
        """Llama 3 has no markers, and a server may drop another family's."""
        if start := _BARE_PYTHON.match(self._text):
            in_brackets, name, has_keyword = start.groups()
            # Prose may begin as "f(x) is".
            if in_brackets or has_keyword or parameters_of(self._tools, name) is not None:
                return self._python(Scanner(self._text, start.end(), is_strict_python=strict_python))
        calls, scanner = [], Scanner(self._text)
        while found := _BARE_JSON.search(self._text, scanner.at):
            scanner.at = found.start()
            calls.append(call_from_json(_json(scanner)))
        return calls

    def _tool_call(self, scanner: Scanner) -> list[ToolCall]:
        if found := scanner.match(_FUNCTION_TAG):
            return [self._tagged(scanner, found[1], _PARAMETER_TAG, "</function>")]
        if found := scanner.match(_GLM_CALL):
            return [self._tagged(scanner, found[1], _GLM_PARAMETER, "</tool_call>")]
        calls = self._json(scanner)
        scanner.expect(_END)
        return calls

    def _json(self, scanner: Scanner) -> list[ToolCall]:
        value = _json(scanner)
        return list(map(call_from_json, value if isinstance(value, list) else [value]))

    def _mistral(self, scanner: Scanner) -> list[ToolCall]:
        if found := scanner.match(_MISTRAL_CALL):
            return [call_from_json({"name": found[1], "arguments": _json(scanner)})]
        return self._json(scanner)

    def _gemma(self, scanner: Scanner) -> list[ToolCall]:
        return [ToolCall(scanner.expect(_GEMMA_CALL)[1], scanner.value())]

    def _python(self, scanner: Scanner) -> list[ToolCall]:
        def call() -> ToolCall:
            return ToolCall(scanner.expect(_PYTHON_CALL)[1], scanner.keywords())

        if scanner.take("["):
            calls = scanner.series(call, "]")
            # Several lists in a row would otherwise pass for the first alone.
            scanner.take(",")
            return calls + (self._python(scanner) if _BARE_PYTHON.match(self._text, scanner.at) else [])
        calls = [call()]
        while scanner.take(",") or scanner.take(";") or _PYTHON_CALL.match(self._text, scanner.at):
            calls.append(call())
        # A list that lacks only its opening bracket is BFCL's too.
        scanner.take("]")
        return calls

    def _tagged(self, scanner: Scanner, name: str, parameter: re.Pattern[str], closer: str) -> ToolCall:
        properties, arguments = (parameters_of(self._tools, name) or {}).get("properties") or {}, {}
        while not scanner.take(closer):
            key, text = scanner.expect(parameter).groups()
            arguments[key] = _typed(text, types_of(properties.get(key)))
        return ToolCall(name, arguments)


def _typed(text: str, types: set[str]) -> Any:
    """A value that is written with no quotes is text only where its schema says so, or where it is nothing else."""
    if types - {"null"} in ({"string"}, {"any"}):
        return None if "null" in types and text in ("null", "None") else text
    with contextlib.suppress(ValueError):
        value = (scanner := Scanner(text)).value()
        if is_literal(value) and not text[scanner.at :].strip() and not isinstance(value, str):
            return value
    return text


def _json(scanner: Scanner) -> Any:
    scanner.take("")
    value, scanner.at = _DECODER.raw_decode(scanner.text, scanner.at)
    return value


_DECODER = json.JSONDecoder(parse_constant=refuse_constant)
# By what opens a call. A new form is a row here.
_FORMS: dict[str, Callable[[_Reader, Scanner], list[ToolCall]]] = {
    "<tool_call>": _Reader._tool_call,  # Qwen, Granite 4, SmolLM3, Nemotron 3, GLM
    "<|tool_call>": _Reader._gemma,
    "<start_function_call>": _Reader._gemma,  # FunctionGemma
    "<|tool_call_start|>": _Reader._python,  # LFM2
    "<function_calls>": _Reader._python,  # OLMo 3
    "[TOOL_CALLS]": _Reader._mistral,
    "<|tool_call|>": _Reader._json,  # Phi-4-mini, Granite 3
}
_OPENER = re.compile("|".join(map(re.escape, _FORMS)))


def opener_in(text: str) -> str | None:
    return found[0] if (found := _OPENER.search(text)) else None
