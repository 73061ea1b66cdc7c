"""The base of option classes: frozen dataclasses whose fields check themselves.

A field holds all that is known of an option: its default, its check, and its command-line flag.
"""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Self, cast

Check = Callable[[Any, str], Any]  # from a value and its name to the value in its standard form


class Flag(NamedTuple):
    """How the commands offer an option."""

    help: str
    metavar: str | None = None
    short: str | None = None
    shown_default: str | None = None
    type: Any = None  # of the parsed text, if it is not the field's
    parse: Callable[[Any], Any] | None = None  # from that type to the field's


def option(default: Any, check: Check | None = None, flag: Flag | None = None) -> Any:
    """A field of an `Options` class. Without a `flag`, the commands do not have it."""
    return dataclasses.field(default=default, metadata={"check": check, "flag": flag})


@functools.cache
def _checks(kind: Any) -> list[tuple[str, object, Check]]:
    fields = (field for field in dataclasses.fields(kind) if field.metadata.get("check"))
    return [(field.name, field.default, field.metadata["check"]) for field in fields]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each field that is not at its default. Subclasses extend `check` for combinations."""

    def __post_init__(self) -> None:
        values = vars(self)
        for name, default, check in _checks(cast(Hashable, type(self))):
            if values[name] is not default:
                values[name] = check(values[name], name)
        self.check()

    def check(self) -> None:
        """Raise `ValueError` if two options contradict each other."""

    @classmethod
    def from_keywords(cls, function: str, keywords: Mapping[str, Any]) -> Self:
        """The options in a caller's `**keywords`. An unknown one is blamed on `function`."""
        names = cls.__dataclass_fields__
        if unknown := keywords.keys() - names.keys():
            raise TypeError(f"{function} has no option {min(unknown)}; it has {', '.join(names)}")
        return cls(**keywords)
