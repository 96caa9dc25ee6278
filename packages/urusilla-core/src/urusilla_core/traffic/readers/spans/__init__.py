"""Logs that are trees of spans. One walk serves them all, whatever their attributes are called."""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from urusilla_core.chat import Body
from urusilla_core.chat.wire import MISSHAPEN
from urusilla_core.runtime.calls import LoggedCall, as_name, as_time
from urusilla_core.traffic.readers import base
from urusilla_core.traffic.readers.base import FAILED, Found, Reader, Record, Skip
from urusilla_core.traffic.readers.spans import dialects, exports

_MOST_WAITING, _MOST_REMEMBERED = 2_000, 50_000
_NO_CALLS = Skip(
    "spans, none of which is a model call. Export chat spans from a GenAI instrumentation, with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
)


class _Enclosing(NamedTuple):
    parent: str | None
    agent: str | None
    tools: tuple[Body, ...]


class Spans(Reader):
    """A call's agent, and sometimes its tools, are on an enclosing span that may come later."""

    name, has_unique_keys = "traces", True

    def __init__(self) -> None:
        self._seen: dict[str, _Enclosing] = {}
        self._waiting: dict[str, list[LoggedCall]] = defaultdict(list)  # by the span they wait for
        self._waiting_calls = self._calls = 0

    def claims(self, record: Record) -> bool:
        return exports.holds_spans(record)

    def read(self, record: Record) -> Found:
        for span in exports.spans_in(record):
            dialect = dialects.of(span)
            self._seen[span.id] = _Enclosing(
                span.parent, as_name(dialect.agent(span)), dialect.tools(span)
            )
            calls = self._waiting.pop(span.id, [])
            self._waiting_calls -= len(calls)
            try:
                found = dialect.call(span)
            except MISSHAPEN:  # one record may hold many spans, and the others are still good
                found = Skip("a span whose model call is misshapen")
            self._calls += found is not None
            if isinstance(found, Skip):
                yield found
            elif found and span.has_failed and not found.response.usage.prompt:
                yield FAILED
            elif found:
                base.label(found, record)  # now, since it may wait for a later record
                found.at, found.key = as_time(span.at), span.id
                calls.append(found)
            yield from self._named(calls, span.id)
            if len(self._seen) > _MOST_REMEMBERED:
                del self._seen[next(iter(self._seen))]
            while self._waiting_calls > _MOST_WAITING:
                oldest = self._waiting.pop(next(iter(self._waiting)))
                self._waiting_calls -= len(oldest)
                yield from oldest

    def _named(self, calls: list[LoggedCall], start: str) -> Found:
        """Climbs to the nearest agent. Calls whose way up is not yet known wait for it."""
        at: str | None = start
        climbed = set()
        while calls and at and at not in climbed:
            climbed.add(at)
            if (span := self._seen.get(at)) is None:
                self._waiting[at] += calls
                self._waiting_calls += len(calls)
                return
            for call in calls:
                if span.tools and not call.request.tools:
                    call.request = replace(call.request, tools=span.tools)
                call.agent = span.agent or call.agent
            at = None if span.agent else span.parent
        yield from calls

    def end_of_logs(self) -> Found:
        for calls in self._waiting.values():
            yield from calls
        if self._seen and not self._calls:
            yield _NO_CALLS
