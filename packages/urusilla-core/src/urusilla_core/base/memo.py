"""Remembers what a function made of each text, for texts that an app sends again and again."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Concatenate, Generic, ParamSpec, TypeVar

T = TypeVar("T")
K = TypeVar("K")
V = TypeVar("V")
P = ParamSpec("P")

_MOST_CHARACTERS = 8_000_000
_ENTRY_CHARACTERS = 200  # what an entry costs beside its text
_LONGEST_WORD = 100


def for_short_texts(function: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """Remembers words that recur, such as a table's cells, and holds on to no long text."""
    remembering: Callable[..., T] = lru_cache(maxsize=4096)(function)

    @wraps(function)
    def either(text: str, /, *others: P.args, **named: P.kwargs) -> T:
        return (remembering if len(text) <= _LONGEST_WORD else function)(text, *others, **named)

    return either


class Memo(Generic[T]):
    """It forgets only between requests, so a history of any length is never worked out twice.

    A cache of fixed size would drop each message just before the next request needs it.
    """

    def __init__(self, function: Callable[[str], T]) -> None:
        self._function = function
        self._depending_on: object = None
        self._size = 0
        self._recent: dict[str, T] = {}
        self._older: dict[str, T] = {}

    def __call__(self, text: str) -> T:
        if (result := self._recent.get(text)) is None:
            if (result := self._older.get(text)) is None:
                result = self._function(text)
            self._recent[text] = result
            self._size += len(text) + _ENTRY_CHARACTERS
        return result

    def start_request(self, depending_on: object = None) -> None:
        """All is forgotten when what the function depends on has changed."""
        if depending_on != self._depending_on:
            self._depending_on, self._older, self._recent, self._size = depending_on, {}, {}, 0
        if self._size > _MOST_CHARACTERS:
            self._older = self._recent
            self._recent = {}
            self._size = 0


class Recent(Generic[K, V]):
    """A dict that forgets what has not been set for long."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._recent: dict[K, V] = {}
        self._older: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        found = self._recent.get(key)
        return self._older.get(key) if found is None else found

    def set(self, key: K, value: V) -> V:
        if len(self._recent) >= self._most:
            self._older, self._recent = self._recent, {}
        self._recent[key] = value
        return value

    def pop(self, key: K) -> V | None:
        recent, older = self._recent.pop(key, None), self._older.pop(key, None)
        return older if recent is None else recent
