"""How long work tells of itself. This one is silent; the command line has one that draws."""

from devicemark.support.data import Json


class Reporter:
    def say(self, text: str) -> None:
        """A stage of the work, or something that the user should know now."""

    def begin(self, title: str, total: int, done: list[Json]) -> None:
        """`done` holds the rows of items that an earlier attempt finished."""

    def tokens(self, count: int) -> None: ...

    def item(self, row: Json) -> None: ...

    def end(self) -> None: ...
