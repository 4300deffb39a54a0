"""The `schema` check. Validation may never end, so it runs in the worker. Nothing is ever fetched."""

import decimal
import difflib
import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from devicemark.checks.json_values import parsed

# Keywords that jsonschema has no function for, since they annotate, hold subschemas or modify another keyword.
_OTHER_KEYWORDS = {
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "definitions", "id"),
    *("then", "else", "minContains", "maxContains", "exclusiveMinimum", "exclusiveMaximum"),
}
# Listed, so that a verdict never depends on which of jsonschema's optional packages are installed.
_FORMATS = (
    *("date", "time", "date-time", "duration", "email", "idn-email", "hostname", "idn-hostname", "ipv4", "ipv6"),
    *("uri", "uri-reference", "uri-template", "uuid", "json-pointer", "relative-json-pointer", "regex"),
)
_EMAIL = re.compile(r"[\w!#$%&'*+/=?^`{|}~-]+(?:\.[\w!#$%&'*+/=?^`{|}~-]+)*@[\w-]+(?:\.[\w-]+)*")


def is_valid(schema: str, text: str) -> bool:
    # Decimals, since in floating point 19.99 is no multiple of 0.01.
    with decimal.localcontext(prec=1000):
        return bool(_validator(parsed(schema)).is_valid(parsed(text)))


def schema_problem(schema: Any) -> str | None:
    if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
        return 'it must be an object, such as {"type": "object"}'
    try:
        kind = _validator_class(schema)
        kind.check_schema(schema)
        for part, resolver in _subschemas(schema):
            for reference in filter(None, (part.get("$ref"), part.get("$dynamicRef"))):
                resolver.lookup(reference)
        _validator(schema).is_valid(None)
    except SchemaError as error:
        return f"at {error.json_path}, {error.message[:120]}"
    except Unresolvable as error:
        return f"the $ref {error.ref[:80]!r} is not in the schema itself, and nothing is fetched"
    except RecursionError:
        return "it refers to itself without end"
    except (ValueError, TypeError, AttributeError):
        return "a $ref, $id or $schema in it is malformed"
    if schema and not schema.keys() & kind.VALIDATORS.keys():
        return "it has no keyword such as `type` or `properties`, so any JSON would pass"
    for name in unchecked_keywords(schema):
        known = [f"format: {one}" for one in _FORMATS] if name.startswith("format: ") else kind.VALIDATORS
        if meant := difflib.get_close_matches(name, known, 1, 0.93 if name.startswith("format: ") else 0.85):
            return f"`{name[:40]}` would constrain nothing, and looks like `{meant[0]}`"
    return None


def unchecked_keywords(schema: Any) -> list[str]:
    """The standard treats an unknown keyword or format as an annotation."""
    checked = _validator_class(schema).VALIDATORS.keys() | _OTHER_KEYWORDS
    parts = [part for part, _ in _subschemas(schema)]
    names = {name for part in parts for name in part if name not in checked and not name.startswith(("$", "x-"))}
    formats = {f"format: {part['format']}" for part in parts if part.get("format", "date") not in _FORMATS}
    return sorted(names | formats)


def _validator_class(schema: Any) -> Any:
    return validator_for(schema, default=Draft202012Validator)


def _validator(schema: Any) -> Any:
    # Without a registry of its own, jsonschema would fetch a $ref.
    return _validator_class(schema)(schema, registry=Registry(), format_checker=_format_checker())


def _format_checker() -> FormatChecker:
    checker = FormatChecker(())
    checker.checkers = {name: Draft202012Validator.FORMAT_CHECKER.checkers[name] for name in _FORMATS}
    # jsonschema takes any text with an @ for an address.
    for name in ("email", "idn-email"):
        checker.checks(name)(lambda value: not isinstance(value, str) or bool(_EMAIL.fullmatch(value)))
    return checker


def _subschemas(schema: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """The schema and each subschema, with the resolver of its references."""
    root: Resource[Any] = specification_with(schema.get("$schema", ""), default=DRAFT202012).create_resource(schema)
    waiting = [(root, Registry().resolver_with_root(root))]
    while waiting:
        resource, resolver = waiting.pop()
        if isinstance(resource.contents, dict):
            yield resource.contents, resolver
            parts = (part for part in resource.subresources() if isinstance(part.contents, dict))
            waiting += ((part, resolver.in_subresource(part)) for part in parts)
