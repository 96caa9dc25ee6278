"""OpenTelemetry GenAI spans, as the console exporter and OTLP write them."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from urusilla_core.traffic.calls import LoggedCall, logged_call
from urusilla_core.traffic.readers.base import Found, Reader, Record, Skip

_MOST_WAITING = 500
_NO_CONTENT = Skip(
    "a span without a model call's messages. Export chat spans from a GenAI instrumentation, with "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"
)


class _Span(NamedTuple):
    id: str
    parent: str | None
    attributes: Record


class Spans(Reader):
    """The agent's name is on an enclosing span, which usually ends, and is written, later."""

    name = "OpenTelemetry spans"

    def __init__(self) -> None:
        self._waiting: dict[str | None, list[LoggedCall]] = {}  # by the span that may name them
        self._agents: dict[str | None, str] = {}

    def claims(self, record: Record) -> bool:
        return "resourceSpans" in record or {"attributes", "context"} <= record.keys()

    def read(self, record: Record) -> Found:
        for span in _spans(record):
            agent = span.attributes.get("gen_ai.agent.name") or self._agents.get(span.parent)
            calls = self._waiting.pop(span.id, [])
            is_a_call = span.attributes.get("gen_ai.operation.name") != "invoke_agent"
            if is_a_call and "gen_ai.input.messages" in span.attributes:
                calls.append(_call(span.attributes))
            elif not calls:
                yield _NO_CONTENT
            if agent:
                self._agents[span.id] = str(agent)
                for call in calls:
                    call.agent = str(agent)[:128]
            if agent or not span.parent:
                yield from calls
            elif calls:
                self._waiting.setdefault(span.parent, []).extend(calls)
            if len(self._agents) > _MOST_WAITING:
                del self._agents[next(iter(self._agents))]
            while sum(map(len, self._waiting.values())) > _MOST_WAITING:
                yield from self._waiting.pop(next(iter(self._waiting)))

    def end_of_logs(self) -> Found:
        for calls in self._waiting.values():
            yield from calls


def _spans(record: Record) -> Iterator[_Span]:
    if "resourceSpans" not in record:
        yield _Span(record["context"]["span_id"], record.get("parent_id"), record["attributes"])
        return
    for resource in record["resourceSpans"]:
        for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
            yield _Span(
                span["spanId"], span.get("parentSpanId"), _pairs(span.get("attributes", ()))
            )


def _pairs(pairs: Any) -> Record:
    return {pair["key"]: _value(pair["value"]) for pair in pairs}


def _value(tagged: Record) -> Any:
    if "arrayValue" in tagged:
        return [_value(each) for each in tagged["arrayValue"].get("values", ())]
    if "kvlistValue" in tagged:
        return _pairs(tagged["kvlistValue"].get("values", ()))
    return int(tagged["intValue"]) if "intValue" in tagged else next(iter(tagged.values()), None)


def _call(attributes: Record) -> LoggedCall:
    def data(name: str) -> Any:
        value = attributes.get(f"gen_ai.{name}")
        return json.loads(value) if isinstance(value, str) else value

    instructions, replies = data("system_instructions"), data("output.messages")
    system = [{"role": "system", "parts": instructions}] if instructions else []
    response = {
        "content": replies[0]["parts"] if replies else None,
        "usage": {name: data(f"usage.{name}") for name in ("input_tokens", "output_tokens")},
    }
    request = {
        "model": attributes.get("gen_ai.request.model"),
        "messages": [*system, *data("input.messages")],
        "tools": data("tool.definitions"),
    }
    return logged_call(request, response)
