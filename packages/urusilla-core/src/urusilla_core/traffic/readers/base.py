"""What each kind of log has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from urusilla_core.traffic.calls import LoggedCall

Record = dict[str, Any]


class Skip(NamedTuple):
    reason: str


FAILED = Skip("a call that failed")
Found = Iterator[LoggedCall | Skip]


class Reader(ABC):
    name: str
    framework: str | None = None
    lacks: tuple[str, ...] = ()
    has_unique_keys = False  # two of its calls with one key and the same content are one call
    unanswered = 0  # conversations that end in a message to which the log has no reply

    @abstractmethod
    def claims(self, record: Record) -> bool: ...

    @abstractmethod
    def read(self, record: Record) -> Found:
        """A generator. On a record of the wrong shape it may raise what such access raises."""

    def end_of_file(self) -> Found:
        return iter(())

    def end_of_logs(self) -> Found:
        return iter(())
