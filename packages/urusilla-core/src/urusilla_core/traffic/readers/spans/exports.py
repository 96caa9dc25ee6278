"""Finds the spans in a record, and reads structure back out of their flat attributes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from urusilla_core.chat import Body, shapes
from urusilla_core.chat.shapes import loaded
from urusilla_core.chat.wire import is_chat
from urusilla_core.traffic.readers.base import Record

_ID_FIELDS = ("spanId", "span_id", "context.span_id", "id")
_PARENT_FIELDS = (
    *("parentSpanId", "parent_span_id", "parent_id", "parent_run_id"),
    *("parentObservationId", "parent_observation_id"),
)
_TIME_FIELDS = ("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime")
_FAILURES = ("ERROR", "STATUS_CODE_ERROR", "2")


class Span(NamedTuple):
    id: str
    parent: str | None
    name: Any
    at: Any
    attributes: Record  # of a row that is not OpenTelemetry's, all its fields
    has_failed: bool


def holds_spans(record: Record) -> bool:
    return bool(_listed(record)) or _is_a_span(record)


def _is_a_span(record: Record) -> bool:
    if "attributes" in record:
        return bool(record.keys() & {"context", "spanId", "span_id"})
    is_an_observation = "type" in record and record.keys() & {"traceId", "trace_id"}
    return bool(is_an_observation or record.keys() & {"run_type", "context.span_id"})


def _listed(record: Record) -> list[Any]:
    """What a wrapper, a trace or a page of an API holds."""
    if isinstance(record.get("data"), dict):
        record = record["data"]
    names = ("resourceSpans", "scopeSpans", "spans", "observations", "child_runs", "data")
    listed = next((each for name in names if isinstance(each := record.get(name), list)), [])
    return [each for each in listed if isinstance(each, dict) and holds_spans(each)]


def spans_in(record: Record) -> Iterator[Span]:
    if _is_a_span(record):
        fields = record | record["context"] if isinstance(record.get("context"), dict) else record
        parent = _first(fields, _PARENT_FIELDS)
        yield Span(
            str(_first(fields, _ID_FIELDS)),
            parent and str(parent),
            record.get("name"),
            _first(record, _TIME_FIELDS),
            _attributes(record),
            _has_failed(record),
        )
    for inner in _listed(record):
        yield from spans_in(inner)


def _has_failed(record: Record) -> bool:
    status = record.get("status")
    marks = [*status.values()] if isinstance(status, dict) else [status]
    marks += [record.get("level"), record.get("status_code")]
    return bool(record.get("error")) or any(str(mark).upper() in _FAILURES for mark in marks)


def _first(record: Record, names: tuple[str, ...]) -> Any:
    return next(filter(None, map(record.get, names)), None)


def _attributes(record: Record) -> Record:
    given = loaded(record.get("attributes"))
    if "span_kind" in record:  # Phoenix lifts it out of the attributes
        own = {name.removeprefix("attributes."): value for name, value in record.items()}
        return {"openinference.span.kind": record["span_kind"]} | own | (given or {})
    if given is None:
        return record
    return _pairs(given) if isinstance(given, list) else dict(given)


def _pairs(pairs: Any) -> Record:
    return {pair["key"]: _value(pair.get("value") or {}) for pair in pairs}


def _value(tagged: Record) -> Any:
    if "arrayValue" in tagged:
        return [_value(each) for each in tagged["arrayValue"].get("values", ())]
    if "kvlistValue" in tagged:
        return _pairs(tagged["kvlistValue"].get("values", ()))
    return next(iter(tagged.values()), None)


def under(attributes: Record, prefix: str) -> Any:
    """What `prefix.0.role`, `prefix.0.content` and so on spell, as lists and objects."""
    tree: Body = {}
    for name, value in attributes.items():
        if (value is not None and (name == prefix or name.startswith(f"{prefix}."))) or (
            isinstance(value, dict) and prefix.startswith(f"{name}.")
        ):
            _put(tree, name.split("."), value)
    found: Any = tree
    for key in prefix.split("."):
        found = found.get(key) if isinstance(found, dict) else None
    return _with_lists(found)


def _put(tree: Body, path: list[str], value: Any) -> None:
    for key in path[:-1]:
        tree = tree.setdefault(key, {})
    if isinstance(value, dict):
        for key, item in value.items():
            _put(tree, [path[-1], *key.split(".")], item)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _put(tree, [path[-1], str(index)], item)
    else:
        tree[path[-1]] = value


def _with_lists(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if value and all(map(str.isdigit, value)):
        return [_with_lists(value[key]) for key in sorted(value, key=int)]
    return {key: _with_lists(item) for key, item in value.items()}


def as_request(logged: Any) -> Body | None:
    """A span's input, which may be a whole body or only its messages."""
    logged = shapes.loaded(logged)
    if isinstance(logged, dict):
        return logged if logged.get("messages") or logged.get("input") else None
    if is_chat(logged):
        return {"messages": logged}
    return {"input": logged} if logged else None


def as_response(logged: Any, **counts: Any) -> Body:
    """A span's output. `counts` has OpenAI's names, and serves where the output has no usage."""
    logged = shapes.loaded(logged)
    if isinstance(logged, list):
        logged = (
            {"message": logged[-1]}
            if is_chat(logged) and "type" not in logged[-1]
            else {"output": logged}
        )
    elif not isinstance(logged, dict):
        logged = {"content": logged}
    return {**logged, "usage": logged.get("usage") or counts}
