"""One folder of a chat battery: what it claims to be, what it asks, and how its replies are graded."""

from dataclasses import replace
from functools import cached_property

from devicemark.batteries.battery import Battery
from devicemark.chat.closing import Closing
from devicemark.chat.profile import Profile
from devicemark.chat.thought import Thoughts
from devicemark.options import RunOptions
from devicemark.records import BUDGET_FIELDS, PROTOCOL_CAP, ChatSetup, ItemId, Reply, Row, Setup, label
from devicemark.runner.attempt import Keep
from devicemark.runner.collector import Collector
from devicemark.runner.grading import correct_the_label, finish_folder, graded_row
from devicemark.runner.own_folder import own_folder
from devicemark.runner.same_model import Replies, SameModel
from devicemark.runtimes.speakers.in_tokens import TokenSpeaker
from devicemark.runtimes.speakers.seam import Request, Speaker
from devicemark.store.reader import Run
from devicemark.store.standing import stated_departures
from devicemark.store.writer import Claim, FolderWriter
from devicemark.support.data import Json, text_hash, whole_characters
from devicemark.support.errors import DevicemarkError, counted
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer


class ChatWork:
    def __init__(
        self,
        options: RunOptions,
        system: str | None,
        battery: Battery,
        speaker: Speaker,
        scorer: Scorer,
        reporter: Reporter,
    ) -> None:
        self._battery, self._speaker, self._scorer, self._reporter = battery, speaker, scorer, reporter
        self._chat, self.thinking, self._system = options.chat, options.chat.thinking == "on", system
        [self.budget], self._message = options.budget.budgets, options.budget.budget_message
        self.budget_name = "none" if self.budget is None else str(self.budget)
        self._items = {item.id: item for item in battery.items}
        self.ids = list(self._items)
        # The text is in setup.json alone, so that a copy without text has one place to take it from.
        self.command = options.command(speaker.identity.flags | {"system_file": system and "system.txt"})
        self.claim = self._claim(options)
        self.same_model = SameModel(speaker, speaker.server, self.thinking) if speaker.server else None

    def requests(self, keys: list[ItemId]) -> list[Request]:
        def request(key: ItemId) -> Request:
            item = self._items[key]
            system = item.system or self._system
            return Request(
                key, whole_characters(item.prompt), self._chat.max_tokens, system and whole_characters(system)
            )

        return [request(key) for key in keys]

    def requests_in_order(self, keys: list[ItemId], folder: FolderWriter) -> list[Request]:
        """What failed before is asked last, so that an item which brings the server down cannot block the rest."""
        failed = {name: place for place, name in enumerate(folder.setup.failed_items)}
        return self.requests(sorted(keys, key=lambda key: failed.get(label(key), -1)))

    def wrote(self, begun: Setup, journal: dict[ItemId, Json]) -> bool:
        """A local model is known by its hash. A server's name for its model proves nothing."""
        if not self.same_model or not (stored := self._as_asked(begun, journal)):
            return True
        self._reporter.say("Asking the server for some stored replies again, to see if it holds the same weights.")
        profile = self._speaker.profile
        self._speaker.settle(self.thinking, begun.chat.as_json() if begun.chat else None)
        # That took the folder's word on how the model thinks, which may not hold for other weights.
        is_same, self._speaker.profile = self.same_model.wrote(stored, begun.repeatability), profile
        return is_same

    def settle(self, begun: Setup | None) -> Setup:
        terms = self._speaker.settle(self.thinking, begun.chat.as_json() if begun and begun.chat else None)
        self._splitter = terms.profile.splitter(self.thinking)
        kept = [
            f"This run was begun with {one}, and keeps to that. Give a new --name to follow the protocol."
            for one in terms.deviations
        ]
        notices = self._mode_notices(terms.profile) + kept + self._system_notices()
        system: Json = {"system": self._system, "system_sha256": text_hash(self._system)} if self._system else {}
        return Setup(
            **self._speaker.identity.describe(),
            **self._battery.describe(),
            thinking=terms.profile.label(self.thinking),
            max_tokens=self._chat.max_tokens,
            thinking_budget=self.budget,
            **system,
            chat=ChatSetup(**terms.description, **self._closing_fields(begun)),
            deviations=[*stated_departures(self._battery.limit, None, self._chat.max_tokens), *terms.deviations],
            notices=notices,
            repeatability=begun.repeatability if begun else "exact" if self.same_model else None,
        )

    @cached_property
    def thoughts(self) -> Thoughts:
        return Thoughts(self._splitter, self._in_tokens.backend.encode, self._in_tokens.backend.decode)

    @cached_property
    def closing(self) -> Closing:
        return self._in_tokens.closing(self._message or "")

    def runtime(self) -> Json:
        return self._speaker.describe()

    def produce(self, pending: list[ItemId], keep: Keep, folder: FolderWriter) -> None:
        collector = Collector(
            self._speaker, self.same_model, lambda _, reply: self.keep(reply, keep, folder), self._reporter.tokens
        )
        with collector.reporting([folder], self._reporter):
            collector.collect(self.requests_in_order(pending, folder), self.thinking)

    def keep(self, reply: Reply, keep: Keep, folder: FolderWriter) -> None:
        keep([self._with_its_thought(reply).row()])
        folder.log(f"{label(reply.id)}: {reply.generated_tokens} tokens{', capped' if reply.capped else ''}")

    def grade(self, result: Json) -> Row:
        reply = Reply.from_row(result)
        return graded_row(self._items[reply.id], reply, self._splitter, self._scorer)

    def finish(self, results: list[Json], folder: FolderWriter) -> Run:
        replies = [Reply.from_row(result) for result in results]
        self._splitter = correct_the_label(folder.setup, self._splitter, replies)
        if self._splitter.thinking and isinstance(self._speaker, TokenSpeaker):
            # An earlier release's journal has no counts, nor has one whose markers were found only later.
            self.thoughts = replace(self.thoughts, splitter=self._splitter.having_seen(replies))
            counted_now = map(self._with_its_thought, replies)
            replies = [replace(reply, thinking_tokens=reply.thinking_tokens or 0) for reply in counted_now]
        return finish_folder(folder, self._battery.items, replies, self._splitter, self._scorer)

    @property
    def _in_tokens(self) -> TokenSpeaker:
        assert isinstance(self._speaker, TokenSpeaker)
        return self._speaker

    def _as_asked(self, begun: Setup, journal: dict[ItemId, Json]) -> Replies:
        """A reply that a budget cut came from two requests: for its thought, and for its answer."""
        stored: Replies = {}
        closing = len(begun.chat.closing_ids or ()) if begun.chat else 0
        for request in self.requests([key for key in journal if key in self._items]):
            reply = Reply.from_row(journal[request.key])
            if not reply.thought_cut:
                stored[request] = reply
                continue
            ids, length = reply.token_ids or [], reply.thinking_tokens or 0
            if length:
                stored[replace(request, cap=length)] = replace(reply, token_ids=ids[:length], capped=True)
            stored[replace(request, begun=tuple(ids[: length + closing]))] = reply
        return stored

    def _with_its_thought(self, reply: Reply) -> Reply:
        if not self._splitter.thinking:
            return reply
        if reply.thinking_tokens is None and isinstance(self._speaker, TokenSpeaker):
            reply = replace(reply, thinking_tokens=self.thoughts.length(reply))
        return replace(reply, thought_cut=bool(reply.thought_cut))

    def _closing_fields(self, begun: Setup | None) -> Json:
        if self.budget is None:
            return {}
        ids, cap = list(self.closing.ids), self._chat.max_tokens
        if self.budget + len(ids) >= cap:
            raise DevicemarkError(
                f"A budget of {self.budget} and the {len(ids)} closing tokens leave no room for an answer under the "
                f"cap of {cap}. Give a smaller --thinking-budget, or `none` for no budget."
            )
        if begun and begun.chat and begun.chat.closing_ids != ids:
            raise DevicemarkError(
                f"The thoughts in {self.claim.path} were closed with other tokens. Choose another --name or --out."
            )
        return {"closing_ids": ids, "closing_text": self.closing.text, "budget_message": self._message}

    def _claim(self, options: RunOptions) -> Claim:
        model, battery, cap = self._speaker.identity, self._battery, self._chat.max_tokens
        switched_on = self._speaker.profile.label(self.thinking) == "on"
        system = self._system and text_hash(self._system)
        parts = [model.stem, "thinking"] if switched_on else [model.stem]
        parts += [*model.suffixes, *battery.suffixes]
        if cap != PROTOCOL_CAP:
            parts.append(f"max{cap}")
        if system:
            parts.append(f"system-{system[:8]}")
        if self.budget is not None:
            parts.append(budget_suffix(self.budget, self._message))
        markers = list(self._chat.markers) if self._chat.markers and self.budget is not None else None
        identity = {
            **model.describe(),
            **model.fingerprint,
            "thinking switched on": switched_on,
            "battery": battery.version,
            "limit": battery.limit,
            "items": battery.describe()["items_sha256"],
            "max_tokens": cap,
            "system_sha256": system,
            **dict(zip(BUDGET_FIELDS, (self.budget, self._message, markers), strict=True)),
        }
        path, displaces = own_folder(options, parts, model.sha256)
        formerly = {
            "model_sha256": model.former_sha256 or model.sha256,
            "quantization": model.former_quantization or model.quantization,
            # With no switch, the mode decides no prompt, and an earlier release knew fewer ways to open a thought.
            "mode": self._speaker.profile.mode if self._speaker.profile.switch else "none",
        }
        return Claim(path, identity, formerly, items_without_systems=battery.hash_without_systems, displaces=displaces)

    def _mode_notices(self, profile: Profile) -> list[str]:
        if profile.mode == "none" and (self.thinking or self.budget is not None):
            asked, cure = (
                ("--thinking on", "Use --thinking off") if self.budget is None else ("a budget", "Leave it out")
            )
            raise DevicemarkError(
                f"{self._speaker.identity.model} has no thinking mode, so {asked} cannot apply. "
                f"{cure}. If it does think, say so with --thinking-mode always and --markers."
            )
        notices = []
        if profile.mode == "always":
            notices.append("This model's thinking cannot be switched off, so the row is labelled `always`.")
        if self._chat.thinking == "both":
            notices.append("This model has no thinking switch, so there is one row and nothing to compare.")
        return notices

    def _system_notices(self) -> list[str]:
        own = sum(item.system is not None for item in self._battery.items)
        if not (own and self._system):
            return []
        return [f"{counted(own, 'item has', 'items have')} a system prompt that takes the place of the run's."]


def budget_suffix(budget: int, message: str | None) -> str:
    return f"budget{budget}-{text_hash(message)[:6]}" if message else f"budget{budget}"
