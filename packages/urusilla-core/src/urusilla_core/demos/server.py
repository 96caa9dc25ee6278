"""A small OpenAI-compatible endpoint in front of mistral.rs. It runs as its own process."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from mistralrs import ChatCompletionRequest, ModelDType, Runner, Which

_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class _Engine:
    def __init__(self, weights: str, name: str) -> None:
        # On a CPU, 32-bit floats run twice as fast as the weights' own bfloat16.
        which = Which.Plain(model_id=weights, dtype=ModelDType.F32)
        self._runner = Runner(which=which, token_source="none")
        self._lock = threading.Lock()
        self.name = name

    def complete(self, body: dict[str, Any]) -> dict[str, Any]:
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        request = ChatCompletionRequest(
            model="default",
            messages=[{"role": m["role"], "content": m["content"]} for m in body["messages"]],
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
