"""AutoGen's LLMCall events, dumped messages and saved state."""

import ast
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.chat import Body, shapes
from urusilla_core.runtime.calls import LoggedCall, autogen_agent_name, logged_call
from urusilla_core.traffic.readers.base import FAILED, Found, Reader, Record, Skip


class Events(Reader):
    name, framework = "AutoGen's LLMCall events", "autogen"
    lacks = ("the request's settings",)

    def __init__(self) -> None:
        self._streams: dict[Any, list[Record]] = {}
        self._overlapping: dict[Any, int] = {}

    def claims(self, record: Record) -> bool:
        return record.get("type") in ("LLMCall", "LLMStreamStart", "LLMStreamEnd")

    def read(self, record: Record) -> Found:
        agent_id = record.get("agent_id")
        if record["type"] == "LLMCall":
            yield self._call(record, record["response"])
        elif record["type"] == "LLMStreamStart":
            self._streams.setdefault(agent_id, []).append(record)
            self._overlapping[agent_id] = self._overlapping.get(agent_id, 0) + 1
        elif started := self._streams.get(agent_id):
            # Streams have no id, so where two of one agent overlap, neither gets a reply.
            is_certain = self._overlapping[agent_id] == 1
            start = started.pop(0)
            if not started:
                del self._streams[agent_id], self._overlapping[agent_id]
            yield self._call(start, record["response"] if is_certain else None)
        else:
            yield Skip("the end of a stream whose start is not in the log")

    def end_of_logs(self) -> Found:
        for started in self._streams.values():
            yield from (self._call(start, None) for start in started)

    def _call(self, event: Record, response: Any) -> LoggedCall:
        agent = autogen_agent_name(event.get("agent_id"))
        return logged_call(
            {"messages": event["messages"], "tools": event.get("tools")}, response, agent=agent
        )


class FileLog(Reader):
    """It holds each reply as a `repr`, which is parsed and never run."""

    name, has_unique_keys = "the file log of AutoGen 0.2 or AG2", True

    def claims(self, record: Record) -> bool:
        return {"invocation_id", "request", "is_cached"} <= record.keys()

    def read(self, record: Record) -> Found:
        response = shapes.loaded(record["response"])
        if record["is_cached"] not in (0, "0", None):
            yield Skip("a reply from AutoGen's own cache, which cost nothing")
        elif isinstance(response, str) and not response.startswith("ChatCompletion("):
            yield FAILED
        else:
            try:
                reply = (
                    _fields(ast.parse(response, mode="eval").body)
                    if isinstance(response, str)
                    else response
                )
            except (SyntaxError, MemoryError):
                raise ValueError("its reply is cut off") from None
            request, at = shapes.loaded(record["request"]), record.get("start_time")
            agent, key = record.get("source_name"), record["invocation_id"]
            call = logged_call(request, reply, agent=agent, at=reply.get("created") or at, key=key)
            call.framework = "ag2"
            yield call


def _fields(node: ast.expr) -> Any:
    """Each object becomes the dict of its fields."""
    if isinstance(node, ast.Call):
        return {each.arg: _fields(each.value) for each in node.keywords}
    return list(map(_fields, node.elts)) if isinstance(node, ast.List) else ast.literal_eval(node)


def _said(content: Any) -> Any:
    """A structured message reaches other agents as minified JSON."""
    return canonical.minified(content) if isinstance(content, dict) else content


def _results(content: Any) -> list[Body]:
    return [
        {"role": "tool", "tool_call_id": each.get("call_id"), "content": each["content"]}
        for each in content
    ]


class DumpedMessages(Reader):
    """Each message with usage was a call, which is taken to have seen all that came before it."""

    name, framework = "AutoGen's dumped messages", "autogen"
    lacks = ("system prompts", "tool definitions", "who saw which message")

    def __init__(self) -> None:
        self._thread: list[Record] = []

    def claims(self, record: Record) -> bool:
        listed = record.get("messages")
        first = listed[0] if isinstance(listed, list) and listed else record
        return isinstance(first, dict) and {"source", "models_usage"} <= first.keys()

    def read(self, record: Record) -> Found:
        if "messages" in record:
            self._thread = []
        for message in record.get("messages", [record]):
            source = message["source"]
            if source == "user" and "messages" not in record:
                self._thread = []  # a new task
            if message["models_usage"] and (seen := self._seen_by(source)):
                response = {"content": _said(message["content"]), "usage": message["models_usage"]}
                yield logged_call({"messages": seen}, response, agent=source)
            self._thread.append(message)

    def end_of_file(self) -> Found:
        self._thread = []
        return iter(())

    def _seen_by(self, agent: str) -> list[Body]:
        seen: list[Body] = []
        for message in self._thread:
            kind, content = message.get("type", ""), _said(message.get("content"))
            if message["source"] != agent:
                if not kind.endswith("Event"):
                    seen.append({"role": "user", "name": message["source"], "content": content})
            elif kind == "ToolCallExecutionEvent":
                seen += _results(content)
            elif message["models_usage"]:
                seen.append({"role": "assistant", "content": content})
        return seen


class SavedState(Reader):
    name, framework = "AutoGen's saved state", "autogen"
    lacks = ("system prompts", "tool definitions")

    def claims(self, record: Record) -> bool:
        return "agent_states" in record or "llm_context" in record

    def read(self, record: Record) -> Found:
        if "llm_context" in record:
            yield from self._calls(record["llm_context"]["messages"])
        for member in record.get("agent_states", {}).values():
            yield from self.read(member.get("agent_state", {}))

    def _calls(self, context: list[Record]) -> Found:
        seen: list[Body] = []
        for message in context:
            kind, content = message["type"], message["content"]
            if kind == "FunctionExecutionResultMessage":
                seen += _results(content)
            elif kind == "AssistantMessage":
                if seen:
                    yield logged_call(
                        {"messages": seen}, {"content": content}, agent=message["source"]
                    )
                seen.append({"role": "assistant", "content": content})
            else:
                role = "system" if kind == "SystemMessage" else "user"
                seen.append({"role": role, "name": message.get("source"), "content": content})
