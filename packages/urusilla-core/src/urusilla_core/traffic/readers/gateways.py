"""The logs of gateways, which keep each request and response whole: LiteLLM and Helicone."""

from typing import Any

from urusilla_core.chat.shapes import loaded
from urusilla_core.chat.wire import string
from urusilla_core.runtime.calls import logged_call, with_cost
from urusilla_core.traffic.readers.base import FAILED, Found, Reader, Record, Skip


class LiteLlm(Reader):
    """Its standard logging payload, and the rows of its proxy's spend logs."""

    name, has_unique_keys = "LiteLLM's logs", True

    def claims(self, record: Record) -> bool:
        return "call_type" in record and "startTime" in record

    def read(self, record: Record) -> Found:
        messages, sent = loaded(record.get("messages")), loaded(record.get("proxy_server_request"))
        sent = (sent.get("body") or sent) if isinstance(sent, dict) else {}
        request = {"model": record.get("model")} | (loaded(record.get("model_parameters")) or {})
        request |= sent | (
            {"messages": messages} if isinstance(messages, list) and messages else {}
        )
        if record.get("status") == "failure":
            yield FAILED
        elif "embedding" in record["call_type"] or str(record.get("cache_hit")) == "True":
            yield Skip("a call that no chat model was billed for")
        elif not (prompt := request.get("messages") or request.get("input")):
            yield Skip(
                "LiteLLM's spend logs, which hold no prompts. Set store_prompts_in_spend_logs: "
                "true under general_settings"
            )
        elif "redacted-by-litellm" in str(prompt[-1] if isinstance(prompt, list) else prompt):
            yield Skip(
                "a call whose messages LiteLLM redacted. Set turn_off_message_logging to false"
            )
        else:
            response, key = (
                _with_counts(record, "response"),
                record.get("request_id", record.get("id")),
            )
            agent, at = record.get("agent_id"), record["startTime"]
            call = logged_call(request, response, agent=agent, at=at, key=f"{key} {at}")
            call.endpoint = string(record.get("api_base"))
            yield with_cost(call, record.get("response_cost"), record.get("spend"))


def _with_counts(record: Record, name: str) -> Any:
    """The row's own counts serve where the response is not kept."""
    response = loaded(record.get(name))
    counts = {key: record.get(key) for key in ("prompt_tokens", "completion_tokens")}
    response = response if isinstance(response, dict) else {}
    return response if response.get("usage") else response | {"usage": counts}


class Helicone(Reader):
    name, has_unique_keys = "Helicone's requests", True

    def claims(self, record: Record) -> bool:
        return "request_created_at" in record

    def read(self, record: Record) -> Found:
        request = loaded(record.get("request_body"))
        if not 200 <= float(record.get("response_status") or 200) < 300:
            yield FAILED
        elif not (isinstance(request, dict) and request.keys() & {"messages", "input"}):
            yield Skip(
                "a Helicone request without its body. Export with --include-body, and do not send "
                "the header Helicone-Omit-Request"
            )
        else:
            # The row's own `prompt_tokens` may leave out cached ones, so only the body's is used.
            response, at = loaded(record.get("response_body")), record["request_created_at"]
            call = logged_call(request, response, at=at, key=record.get("request_id"))
            yield with_cost(call, record.get("costUSD"), record.get("cost_usd"))
