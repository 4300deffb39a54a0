"""How long work tells of itself. This one is silent; the command line has one that draws."""


class Reporter:
    def say(self, text: str) -> None:
        """A stage of the work, or something that the user should know now."""

    def begin(self, title: str, total: int, resumed: int) -> None: ...

    def tokens(self, count: int) -> None: ...

    def item(self, test: str, tally: tuple[int, ...]) -> None:
        """An item has its verdict, a resumed one too. Called from the thread that grades."""

    def end(self) -> None: ...
