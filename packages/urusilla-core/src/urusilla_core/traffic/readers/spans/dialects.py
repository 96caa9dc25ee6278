"""What each tracing tool calls an agent, a request and a reply."""

from typing import Any

from urusilla_core.chat import Body, parts, shapes
from urusilla_core.chat.shapes import loaded, whole_number
from urusilla_core.chat.wire import is_chat
from urusilla_core.runtime.calls import LoggedCall, logged_call, with_cost
from urusilla_core.traffic.readers.base import Skip
from urusilla_core.traffic.readers.spans.exports import Span, as_request, as_response, under

Call = LoggedCall | Skip | None  # None for a span that is no model call
_TIER_ATTRIBUTES = ("openai.response.service_tier", "gen_ai.openai.response.service_tier")


def _first(fields: Body, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


class GenAi:
    """OpenTelemetry's own conventions, and the older ones that OpenLLMetry writes."""

    def agent(self, span: Span) -> Any:
        return span.attributes.get("gen_ai.agent.name")

    def tools(self, span: Span) -> tuple[Body, ...]:
        """Definitions that hold for the calls inside this span."""
        return shapes.read_tools(span.attributes.get("gen_ai.tool.definitions"))

    def call(self, span: Span) -> Call:
        fields = span.attributes
        operation = _first(fields, "gen_ai.operation.name", "llm.request.type")
        messages = loaded(fields.get("gen_ai.input.messages")) or under(fields, "gen_ai.prompt")
        if operation not in ("chat", "generate_content") and (operation or not messages):
            return None
        if not is_chat(messages):
            setting = (
                "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY, or in Microsoft "
                "Agent Framework with ENABLE_SENSITIVE_DATA=true"
            )
            if "llm.request.type" in fields:
                setting = "TRACELOOP_TRACE_CONTENT=true"
            return Skip(
                f"a model call's span without its messages. Export chat spans with {setting}"
            )
        if instructions := loaded(fields.get("gen_ai.system_instructions")):
            messages = [{"role": "system", "parts": instructions}, *messages]
        functions = under(fields, "llm.request.functions") or ()
        request = {
            "model": fields.get("gen_ai.request.model"),
            "messages": messages,
            "tools": [each | {"parameters": loaded(each.get("parameters"))} for each in functions],
        }
        replies = loaded(fields.get("gen_ai.output.messages")) or under(fields, "gen_ai.completion")
        reply = replies[0] if replies else {}
        usage = {name.removeprefix("gen_ai.usage."): value for name, value in fields.items()}
        response = as_response(
            {
                "content": reply.get("parts", reply.get("content")),
                "tool_calls": reply.get("tool_calls"),
                "model": fields.get("gen_ai.response.model"),
                "service_tier": _first(fields, *_TIER_ATTRIBUTES),
            },
            prompt_tokens=_first(usage, "input_tokens", "prompt_tokens"),
            completion_tokens=_first(usage, "output_tokens", "completion_tokens"),
            cached_tokens=_first(usage, "cache_read.input_tokens", "cache_read_input_tokens"),
            reasoning_tokens=_first(usage, "reasoning.output_tokens", "reasoning_tokens"),
            cost=usage.get("cost"),
            cache_write_tokens=_first(
                usage, "cache_creation.input_tokens", "cache_creation_input_tokens"
            ),
        )
        return logged_call(request, response)


class OpenInference(GenAi):
    def agent(self, span: Span) -> Any:
        is_agent = under(span.attributes, "openinference.span.kind") == "AGENT"
        return (under(span.attributes, "agent.name") or span.name) if is_agent else None

    def call(self, span: Span) -> Call:
        if under(span.attributes, "openinference.span.kind") != "LLM":
            return None
        llm = under(span.attributes, "llm") or {}
        messages = [
            self._message(each["message"]) for each in loaded(llm.get("input_messages")) or ()
        ]
        if not messages or all(each["content"] == "__REDACTED__" for each in messages):
            return Skip(
                "a span whose messages OpenInference hid. Unset OPENINFERENCE_HIDE_INPUTS, "
                "OPENINFERENCE_HIDE_INPUT_MESSAGES and OPENINFERENCE_HIDE_INPUT_TEXT"
            )
        request = (loaded(llm.get("invocation_parameters")) or {}) | {"messages": messages}
        if tools := llm.get("tools"):
            request["tools"] = [each["tool"]["json_schema"] for each in tools]
        replies, counts = llm.get("output_messages"), llm.get("token_count") or {}
        response = as_response(
            self._message(replies[0]["message"]) if replies else {},
            prompt_tokens=counts.get("prompt"),
            completion_tokens=counts.get("completion"),
            cached_tokens=counts.get("prompt_details", {}).get("cache_read"),
            cache_write_tokens=counts.get("prompt_details", {}).get("cache_write"),
            reasoning_tokens=counts.get("completion_details", {}).get("reasoning"),
            cost=llm.get("cost", {}).get("total"),
        )
        return logged_call(request, response | {"model": llm.get("model_name")})

    def _message(self, fields: Body) -> Body:
        parts = [each["message_content"] for each in fields.get("contents", ())]
        kept = {name: fields[name] for name in ("role", "name", "tool_call_id") if name in fields}
        calls = [each["tool_call"] for each in fields.get("tool_calls", ())]
        return kept | {"content": parts or fields.get("content"), "tool_calls": calls}


class Langfuse(GenAi):
    """Its observations as exported, or as the spans that its SDK sends."""

    def _fields(self, span: Span) -> Body:
        return {k.removeprefix("langfuse.observation."): v for k, v in span.attributes.items()}

    def agent(self, span: Span) -> Any:
        fields = self._fields(span)
        is_langchains_root = str(fields.get("metadata.is_langchain_root")).lower() == "true"
        is_root = is_langchains_root and str(fields.get("type")).lower() != "generation"
        return span.name if is_root or str(fields.get("type")).lower() == "agent" else None

    def call(self, span: Span) -> Call:
        fields = self._fields(span)
        if str(fields.get("type")).lower() != "generation":
            return None
        if not (request := as_request(fields.get("input"))):
            return Skip(
                "a Langfuse generation without its input. Export that column, and check "
                "`capture_input` and `mask` in the SDK"
            )
        usage = loaded(_first(fields, "usageDetails", "usage_details", "usage")) or {}
        # Langfuse's own names, under which each kind of input is counted apart.
        if "input" in usage:
            counts = {name: whole_number(value) or 0 for name, value in usage.items()}
            cached = [n for name, n in counts.items() if "cached" in name or "cache_read" in name]
            usage = {
                "prompt_tokens": sum(n for name, n in counts.items() if "input" in name),
                "completion_tokens": sum(n for name, n in counts.items() if "output" in name),
                "cached_tokens": sum(cached) if cached else None,
                "cache_write_tokens": sum(n for name, n in counts.items() if "creation" in name)
                or None,
                "reasoning_tokens": counts.get(
                    "output_reasoning_tokens", counts.get("output_reasoning")
                ),
            }
        model = _first(fields, "model", "model.name", "provided_model_name")
        response = {"model": model} | as_response(fields.get("output"), **usage)
        call = logged_call({"model": model} | _with_tools_apart(request), response)
        costs = loaded(_first(fields, "costDetails", "cost_details")) or {}
        return with_cost(
            call, costs.get("total"), _first(fields, "totalCost", "calculatedTotalCost")
        )


def _with_tools_apart(request: Body) -> Body:
    """Langfuse's handler for LangChain logs each definition as a message with the role `tool`."""

    def is_definition(message: Body) -> bool:
        is_an_object = isinstance(message.get("content"), dict)
        return message["role"] == "tool" and is_an_object and not message.get("tool_call_id")

    messages = request["messages"] if is_chat(request.get("messages")) else []
    if not (tools := [each["content"] for each in messages if is_definition(each)]):
        return request
    return request | {"messages": [m for m in messages if not is_definition(m)], "tools": tools}


class Mlflow(GenAi):
    """Every attribute is JSON inside a string."""

    def agent(self, span: Span) -> Any:
        return span.name if loaded(span.attributes["mlflow.spanType"]) == "AGENT" else None

    def call(self, span: Span) -> Call:
        fields = {k.removeprefix("mlflow."): loaded(v) for k, v in span.attributes.items()}
        if fields["spanType"] not in ("CHAT_MODEL", "LLM"):
            return None
        if not (request := as_request(fields.get("spanInputs"))):
            return Skip(
                "an MLflow span without its inputs. Check the span processors that mask them"
            )
        usage = fields.get("chat.tokenUsage") or {}
        response = as_response(
            fields.get("spanOutputs"),
            prompt_tokens=usage.get("input_tokens"),
            completion_tokens=usage.get("output_tokens"),
            cached_tokens=usage.get("cache_read_input_tokens"),
        )
        return logged_call({"tools": fields.get("chat.tools")} | request, response)


class LangSmith(GenAi):
    """A run at the root of a trace stands for the agent."""

    def agent(self, span: Span) -> Any:
        return span.name if not span.parent and span.attributes["run_type"] != "llm" else None

    def call(self, span: Span) -> Call:
        fields = span.attributes
        if fields["run_type"] != "llm":
            return None
        inputs, outputs, extra = (
            loaded(fields.get(k)) or {} for k in ("inputs", "outputs", "extra")
        )
        if not (messages := inputs.get("messages")):
            return Skip("a LangSmith run without its inputs. Unset LANGSMITH_HIDE_INPUTS")
        listed = messages[0] if isinstance(messages[0], list) else messages
        request = (extra.get("invocation_params") or {}) | inputs
        request["messages"] = [parts.as_chat_message(each) for each in listed]
        if generations := outputs.get("generations"):
            first = generations[0][0] if isinstance(generations[0], list) else generations[0]
            outputs = {"message": parts.as_chat_message(first["message"])}
        details = loaded(fields.get("prompt_token_details")) or {}
        response = as_response(
            outputs,
            prompt_tokens=fields.get("prompt_tokens"),
            completion_tokens=fields.get("completion_tokens"),
            cached_tokens=details.get("cache_read"),
            cache_write_tokens=details.get("cache_creation"),
        )
        return with_cost(logged_call(request, response), fields.get("total_cost"))


# Each by an attribute that only it writes.
_DIALECTS = {
    "openinference.span.kind": OpenInference(),
    "openinference": OpenInference(),
    "langfuse.observation.type": Langfuse(),
    "mlflow.spanType": Mlflow(),
    "run_type": LangSmith(),
    "type": Langfuse(),
}


def of(span: Span) -> GenAi:
    return next((each for mark, each in _DIALECTS.items() if mark in span.attributes), GenAi())
