"""What passes along the line from battery to folder."""

from dataclasses import dataclass, fields

from devicemark.support.data import Json

ItemId = tuple[str, str]

TESTS = ("ifeval", "mmlu_pro", "math")
PROTOCOL_CAP = 4096
# Runtimes count a token or two differently, so a capped reply may be this much short of the cap, or past it.
CAP_SLACK = 2


@dataclass(frozen=True)
class Item:
    """One question, with what its scorer needs."""

    test: str
    key: str
    prompt: str
    group: str = ""
    gold: str = ""
    n_options: int = 0
    instruction_ids: tuple[str, ...] = ()
    kwargs: tuple[Json, ...] = ()

    @property
    def id(self) -> ItemId:
        return self.test, self.key


@dataclass(frozen=True)
class Reply:
    """What a model wrote: raw in `reply`, or already split into `thinking` and `answer`."""

    test: str
    key: str
    reply: str | None = None
    answer: str | None = None
    thinking: str | None = None
    generated_tokens: int | None = None
    capped: bool | None = None
    # True where neither the model nor the cap ended it: Ollama cuts off a loop.
    ended_by_runtime: bool | None = None
    token_ids: list[int] | None = None

    @classmethod
    def from_row(cls, row: Json) -> "Reply":
        """A journal's row. It may lack newer fields, and those that this version does not know are left out."""
        known = {field.name: row[field.name] for field in fields(cls) if field.name in row}
        known["key"] = str(row["key"])
        return cls(**known)

    @property
    def id(self) -> ItemId:
        return self.test, self.key

    def row(self) -> Json:
        return {name: value for name, value in vars(self).items() if value is not None}


def row_id(row: Json) -> ItemId:
    return row["test"], str(row["key"])


def label(item: ItemId) -> str:
    return " ".join(item)
