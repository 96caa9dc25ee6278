"""CAMEL's model logs and saved memory."""

from urusilla_core.chat import Body
from urusilla_core.runtime.calls import logged_call
from urusilla_core.traffic.readers.base import Found, Reader, Record, Skip


class ModelLogs(Reader):
    name, framework = "CAMEL's model logs", "camel"
    lacks = ("the right agent for a streamed call",)

    def claims(self, record: Record) -> bool:
        return "request_timestamp" in record and "request" in record

    def read(self, record: Record) -> Found:
        request, response = record["request"], record.get("response")
        settings = (request.get("model_config_dict") or {}) | {"model": record.get("model")}
        # CAMEL files a streamed call under whichever agent spoke before it.
        agent = None if settings.get("stream") else record.get("agent_id")
        yield logged_call(settings | request, response, agent=agent, at=record["request_timestamp"])


class Memory(Reader):
    name, framework = "CAMEL's saved memory", "camel"
    lacks = ("tool definitions",)

    def __init__(self) -> None:
        self._seen: dict[str | None, list[Body]] = {}

    def claims(self, record: Record) -> bool:
        return "role_at_backend" in record

    def read(self, record: Record) -> Found:
        agent, message, role = record.get("agent_id"), record["message"], record["role_at_backend"]
        seen = self._seen.setdefault(agent, [])
        if role in ("function", "tool"):
            result = {
                "tool_call_id": message.get("tool_call_id"),
                "content": str(message.get("result")),
            }
            seen.append({"role": "tool", **result})
            return
        calls = message.get("tool_calls")
        if not calls and message.get("func_name"):
            calls = [
                {
                    "id": message.get("tool_call_id"),
                    "name": message["func_name"],
                    "arguments": message.get("args"),
                }
            ]
        said = {"role": role, "content": message["content"], "tool_calls": calls}
        if role == "assistant" and seen:
            yield logged_call({"messages": seen}, said, agent=agent)
        seen.append(said)

    def end_of_file(self) -> Found:
        self._seen.clear()
        return iter(())


class StepResults(Reader):
    name = "CAMEL's step results"

    def claims(self, record: Record) -> bool:
        return any(
            isinstance(each, dict) and "terminated" in each for each in (record, *record.values())
        )

    def read(self, record: Record) -> Found:
        yield Skip(
            "CAMEL's step results, which lack the prompts. Set CAMEL_MODEL_LOG_ENABLED=true and "
            "give the folder camel_logs instead"
        )
