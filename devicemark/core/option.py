"""How an option is declared and checked."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from pydantic import TypeAdapter, ValidationError

from devicemark.support.errors import DevicemarkError


@dataclass(frozen=True)
class Option:
    metavar: str | None
    help: str
    choices: tuple[str, ...] = ()
    # For a number, which must be above 0 unless it may be zero.
    number: type[int] | type[float] | None = None
    may_be_zero: bool = False
    # It says where something is on one machine, and does not decide a reply.
    local: bool = False

    def check(self, name: str, value: Any) -> Any:
        """The value as the command line would have given it."""
        if self.choices and value not in self.choices:
            raise DevicemarkError(f"{flag(name)} is {value!r}. Use one of: {', '.join(self.choices)}.")
        if not self.number:
            return os.fspath(value) if isinstance(value, os.PathLike) else value
        with contextlib.suppress(ValidationError):
            number = TypeAdapter(self.number).validate_python(value)
            if 0 < number < float("inf") or (self.may_be_zero and number == 0):
                return number
        kind = "whole number" if self.number is int else "number"
        raise DevicemarkError(
            f"{flag(name)} is {value}. Give a {kind}{', 0 or more' if self.may_be_zero else ' above 0'}."
        )


def option(default: Any, metavar: str | None, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(metavar, help, **more)})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Options:
    """A group of options, checked before any work starts."""

    # The heading in `--help`.
    section: ClassVar[str]

    def __post_init__(self) -> None:
        for one in fields(self):
            value = getattr(self, one.name)
            checked = one.default if value is None else one.metadata["option"].check(one.name, value)
            object.__setattr__(self, one.name, checked)

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {one.name: one.metadata["option"] for one in fields(cls)}

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        """This group, from a whole command's arguments."""
        return cls(**{name: arguments[name] for name in cls.declared() if name in arguments})

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = ((one, getattr(self, one.name)) for one in fields(self))
        return {one.name: value for one, value in values if value != one.default}

    def refuse(self, where: str, *names: str) -> None:
        """An option that would be ignored is an error, since its user expects an effect. No names means all."""
        for name in self.given():
            if name in names or not names:
                raise DevicemarkError(f"{flag(name)} does not apply {where}. Leave it out.")
