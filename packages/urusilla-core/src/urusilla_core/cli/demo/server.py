"""A small OpenAI-compatible endpoint in front of mistral.rs. It runs as its own process."""

import json
import os
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from mistralrs import ChatCompletionRequest, ModelDType, Runner, Which

_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _tool_to_call(body: dict[str, Any]) -> dict[str, Any] | None:
    """So small a model cannot choose. It must call the first tool, and writes the arguments."""
    is_asked = body.get("tools") and body["messages"][-1]["role"] == "user"
    return body["tools"][0]["function"] if is_asked else None


def _plain_messages(body: dict[str, Any]) -> list[dict[str, str]]:
    """Its chat template knows no tools, so definitions and results are put before the question."""
    messages: list[dict[str, str]] = []
    for each in body["messages"]:
        if each["role"] == "tool":
            messages[-1]["content"] = f"{each['content']}\n\n{messages[-1]['content']}"
        elif not each.get("tool_calls"):
            messages.append({"role": each["role"], "content": each["content"]})
    if function := _tool_to_call(body):
        ask = f"Give the arguments for this tool: {json.dumps(function, separators=(',', ':'))}"
        messages[-1]["content"] = f"{ask}\n\n{messages[-1]['content']}"
    return messages


class _Engine:
    def __init__(self, weights: str, name: str) -> None:
        # On a CPU, 32-bit floats run twice as fast as the weights' own bfloat16.
        which = Which.Plain(model_id=weights, dtype=ModelDType.F32)
        self._runner = Runner(which=which, token_source="none")
        self._lock = threading.Lock()
        self.name = name

    def complete(self, body: dict[str, Any]) -> dict[str, Any]:
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        if function := _tool_to_call(body):
            schema = function["parameters"]
        request = ChatCompletionRequest(
            model="default",
            messages=_plain_messages(body),
            max_tokens=body.get("max_tokens") or body.get("max_completion_tokens"),
            temperature=body.get("temperature"),
            grammar_type="json_schema" if schema else None,
            # Left free, a small model can fill its whole reply with white space.
            grammar=json.dumps(schema | {"x-guidance": _SPACING}) if schema else None,
        )
        with self._lock:
            response = self._runner.send_chat_completion_request(request)
        choice, usage = response.choices[0], response.usage
        message = {"role": "assistant", "content": choice.message.content}
        if function:
            called = {"name": function["name"], "arguments": choice.message.content}
            call = {"id": f"call-{uuid.uuid4().hex[:8]}", "type": "function", "function": called}
            message |= {"content": None, "tool_calls": [call]}
        return {
            "id": response.id,
            "object": "chat.completion",
            "created": response.created,
            "model": self.name,
            "choices": [{"index": 0, "message": message, "finish_reason": choice.finish_reason}],
            "usage": {
                "prompt_tokens": usage.prompt_tokens,
                "completion_tokens": usage.completion_tokens,
                "total_tokens": usage.total_tokens,
            },
        }


class _Handler(BaseHTTPRequestHandler):
    engine: _Engine

    def do_POST(self) -> None:
        try:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path != "/v1/chat/completions" or body["model"] != self.engine.name:
                self._reply(404, {"error": {"message": f"only {self.engine.name} is served here"}})
            else:
                self._reply(200, self.engine.complete(body))
        except (ValueError, LookupError, TypeError) as error:
            self._reply(400, {"error": {"message": str(error)}})

    def _reply(self, status: int, body: dict[str, Any]) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def main(weights: str, name: str, port: str) -> None:
    """Prints the port once the model is ready, and ends when its parent closes stdin or dies."""
    ready = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the engine logs to stdout
    server = ThreadingHTTPServer(("127.0.0.1", int(port)), _Handler)
    _Handler.engine = _Engine(weights, name)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, file=ready, flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
