"""Where long work reports its progress. This one is silent, and the command line has one that prints."""


class Reporter:
    def say(self, text: str) -> None:
        """A stage of the work, or something that the user should know now."""

    def warn(self, text: str) -> None:
        """Something that casts doubt on the result."""

    def failed(self, model: str, error: Exception) -> None:
        """One of several models has failed, and the others go on."""

    def begin(self, title: str, total: int, resumed: int, max_tokens: int | None, unit: str = "item") -> None:
        """`max_tokens` is the cap of a reply. A likelihood suite has none."""

    def tokens(self, count: int) -> None: ...

    def item(self, name: str, tally: tuple[int, ...]) -> None:
        """An item has its verdict, a resumed one too. It is called from the thread that grades."""

    def end(self) -> None: ...
