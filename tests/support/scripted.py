"""A runtime with no model: a token for each byte, and a script that says what happens to each prompt."""

from pathlib import Path

from devicemark.chat.families import PROBE_QUESTION
from devicemark.chat.template import Template, Vocabulary
from devicemark.core.events import Failed, Finished, Generated
from devicemark.runtimes.base import ModelInfo
from devicemark.runtimes.local import LocalBackend
from devicemark.runtimes.table import RUNTIMES, RuntimeEntry

_TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}\0{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% if not enable_thinking %}<think></think>{% endif %}{% endif %}"
)


class Script:
    """`replies` maps a prompt to its thought and its answer. `faults` maps one to an exception or a failure's words."""

    def __init__(self, replies):
        self.replies, self.faults = replies | {PROBE_QUESTION: ("", "391")}, {}
        # Each request's prompt and whatever was forced after it, and the calls that were left unfinished.
        self.asked, self.open_calls = [], 0
        # By model and prompt, for models that answer otherwise. And how a batch is reordered as it ends.
        self.other_replies, self.ending_order, self.calls = {}, list, []

    def install(self, monkeypatch):
        backend = type("Backend", (_ScriptedBackend,), {"script": self})
        monkeypatch.setitem(RUNTIMES, "scripted", RuntimeEntry(backend, "a script", ending=".script"))
        return self

    def reply_to(self, text, model):
        question, _, forced = text.rpartition("user: ")[2].partition("\0assistant: ")
        thought, answer = self.other_replies.get((model, question)) or self.replies[question]
        self.asked.append((question, forced))
        whole = answer if "</think>" in forced else f"<think>{thought}</think>{answer}".removeprefix(forced)
        return question, whole + "\0"


class _ScriptedBackend(LocalBackend):
    script: Script

    def __init__(self, arguments):
        super().__init__(arguments)
        name, self.weight_files, self.context = Path(arguments.model.model).name, [], None
        self.info = ModelInfo(name, "scripted", sha256=name.encode().hex(), flags={"model": name})
        self.vocabulary = Vocabulary(Template(_TEMPLATE), ("\0",), {"\0": 0}.get)
        self.encode = lambda text: list(text.encode())
        self.decode = lambda ids: bytes(ids).decode(errors="replace")

    def generate(self, requests):
        self.script.open_calls += 1
        try:
            self.script.calls.append((self.info.model, len(requests)))
            for request in self.script.ending_order(requests):
                question, text = self.script.reply_to(self.decode(request.prompt), self.info.model)
                if isinstance(fault := self.script.faults.get(question), str):
                    yield Failed(request, fault)
                    continue
                if fault:
                    raise fault
                reply = request.reply(self.encode(text))
                yield Generated(reply.generated_tokens)
                yield Finished(request, reply)
        finally:
            self.script.open_calls -= 1

    def describe(self):
        return {"device": "cpu"}
