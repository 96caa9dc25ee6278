"""Tells apart two runs of an app that were recorded into one log under the same ids."""

from dataclasses import dataclass

from urusilla_core.runtime.calls import LoggedCall, without_times


@dataclass(slots=True)
class _Id:
    rank: int  # among the ids, by when each first came
    opening: int
    recording: str | None  # of its latest call
    latest: int  # the index of that call
    run: int = 1


class Reruns:
    """Fed a log's calls in order. A retry repeats a first request too, and is no new run."""

    def __init__(self) -> None:
        self._ids: dict[object, _Id] = {}
        self._calls = 0
        self._spans: dict[str, tuple[int, int]] = {}  # each recording's first call and its last
        self._round_began = 0  # in a log that does not name its recordings

    def name_now(self, name: object) -> object:
        known = self._ids.get(name)
        return f"{name} (run {known.run})" if known and known.run > 1 else name

    def rename(self, call: LoggedCall) -> None:
        if (name := call.conversation) is None:
            return
        self._calls += 1
        if recording := call.handling.recording:
            self._spans[recording] = self._spans.get(recording, (self._calls,))[0], self._calls
        opening = _mark(call)
        if known := self._ids.get(name):
            if known.opening == opening and self._is_a_new_run(known, recording):
                known.run += 1
            known.recording, known.latest = recording, self._calls
        else:
            self._ids[name] = _Id(len(self._ids), opening, recording, self._calls)
        call.conversation = self.name_now(name)

    def _is_a_new_run(self, known: _Id, recording: str | None) -> bool:
        if recording or known.recording:
            # Workers of one app record side by side, and a second run only after the first.
            last = self._spans[known.recording][1] if known.recording else known.latest
            return last < (self._spans[recording][0] if recording else self._calls)
        is_long_over = 2 * known.rank < len(self._ids) and known.latest < self._calls - 1
        if is_long_over and known.latest >= self._round_began:
            self._round_began = self._calls
        return known.latest < self._round_began


def _mark(call: LoggedCall) -> int:
    """Without the system prompt, which a policy may change, and without times."""
    said = [each.text for each in call.request.messages if each.role != "system"]
    said[:1] = map(without_times, said[:1])
    return hash((call.agent, call.outline[:2] if call.outline else (len(said), *said[:1])))
