"""Knows a call that was read before, as when a log is copied or two exports overlap."""

from collections import Counter

from urusilla_core.traffic.calls import LoggedCall


class Copies:
    """Without an id of its own, a call that one file holds twice was made twice."""

    def __init__(self, files: int) -> None:
        self._has_several_files = files > 1
        self._read: Counter[int] = Counter()
        self._in_this_file: Counter[int] = Counter()

    def start_file(self) -> None:
        self._in_this_file = Counter()

    def is_copy(self, call: LoggedCall, has_unique_key: bool) -> bool:
        if not (has_unique_key and call.key) and not self._has_several_files:
            return False
        said = [*call.request.messages, *filter(None, [call.response.message])]
        texts = [(each.text, *[c.arguments for c in each.tool_calls]) for each in said]
        mark = hash((call.key, call.at, call.agent, call.response.usage, *texts))
        self._in_this_file[mark] = (
            1 if has_unique_key and call.key else self._in_this_file[mark] + 1
        )
        if self._in_this_file[mark] <= self._read[mark]:
            return True
        self._read[mark] += 1
        return False
