"""What records and their rules look like in code."""

from collections.abc import Callable, Iterator
from typing import Any

Record = dict[str, Any]
# A place, whether the rule there holds, and the rule.
Checks = Iterator[tuple[str, object, str]]
Group = tuple[str, Callable[[], Checks]]
