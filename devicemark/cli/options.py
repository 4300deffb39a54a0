"""From declared options to click's."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import click

from devicemark.cli import help
from devicemark.core.option import Option, Options, flag
from devicemark.runtimes.table import RUNTIMES

F = TypeVar("F", bound=Callable[..., Any])

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
with_text = click.option(
    "--with-text", is_flag=True, help="Include your own questions, system prompts and budget messages, and the replies."
)


def takes(
    *groups: type[Options], required: Collection[str] = (), without: Collection[str] = (), many: Collection[str] = ()
) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for group in reversed(groups):
            for name, declared in reversed(group.declared().items()):
                if name not in without:
                    how = (
                        {"required": name in required} if name in (*required, *many) else _default(getattr(group, name))
                    )
                    how |= _value(name, declared) | {"multiple": name in many}
                    text = f"{declared.help} May be repeated." if name in many else declared.help
                    command = click.option(flag(name), cls=help.Option, section=group.section, help=text, **how)(
                        command
                    )
        return command

    return apply


def _default(value: object) -> dict[str, Any]:
    if value is False:
        return {"is_flag": True}
    return {"default": value, "show_default": bool(value)}


def _value(name: str, declared: Option) -> dict[str, Any]:
    if choices := tuple(RUNTIMES) if name == "backend" else declared.choices:
        return {"type": click.Choice(choices, case_sensitive=False)}
    if declared.number is int:
        return {"type": click.IntRange(min=0 if declared.may_be_zero else 1), "metavar": declared.metavar}
    if declared.number is float:
        return {"type": click.FloatRange(min=0, min_open=not declared.may_be_zero), "metavar": declared.metavar}
    return {"metavar": declared.metavar, "nargs": len(declared.metavar.split())} if declared.metavar else {}
