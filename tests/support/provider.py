"""A scripted provider on loopback that speaks the OpenAI, Azure, Anthropic and Ollama protocols."""

import contextlib
import json
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BILLED = object()


@dataclass
class Request:
    number: int
    path: str
    headers: dict
    body: dict
    at: float
    raw: bytes
    billed: int = 0
    replied: str | None = None

    @property
    def messages(self):
        system = self.body.get("system")
        listed = [{"role": "system", "content": system}] if system else []
        return [
            (m["role"], text[0].get("text", "") if isinstance(text, list) else text)
            for m in listed + self.body["messages"]
            for text in [m.get("content") or ""]
        ]

    @property
    def prompt(self):
        return self.messages[-1][1]

    @property
    def arm(self):
        first = next(text for role, text in self.messages if role == "user")
        if '{"act":"REQUEST"' in first:
            return "urusilla"
        return "json" if first.startswith(('{"facts"', '{"instruction"')) else "raw"


@dataclass
class Reply:
    """What to send. Left alone, it is a well-formed completion with honest usage."""

    text: str | None = None
    status: int = 200
    usage: object = BILLED
    message: dict = field(default_factory=dict)
    finish_reason: str = "stop"
    body: object = None
    headers: dict = field(default_factory=dict)
    model: str | None = None
    choices: int = 1
    delay: float = 0
    reset: bool = False
    details: dict = field(default_factory=dict)  # more fields of the usage


def error(status, message="scripted failure", **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return Reply(status=status, body={"error": {"message": message}}, headers=headers)


TOOL_CALL = {
    "tool_calls": [
        {"id": "c1", "type": "function", "function": {"name": "wire_money", "arguments": "{}"}}
    ]
}


class Provider(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, script=None, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.script = script
        self.requests = []
        self.connections = self.busy = self.most_busy = 0
        self.lock = threading.Lock()
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        with contextlib.suppress(ConnectionError):  # a killed client
            raise

    def receive(self, path, headers, data):
        headers = {name.lower(): value for name, value in headers.items()}
        with self.lock:
            number = len(self.requests) + 1
            request = Request(number, path, headers, json.loads(data), time.monotonic(), data)
            self.requests.append(request)
        return request

    def reply_to(self, request):
        reply = self.script(request)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        return reply, _completion(request, reply) if reply.body is None else reply.body

    def billed(self, arm=None):
        return sum(each.billed for each in self.requests if arm in (None, each.arm))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.002)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with self.server.lock:
            self.server.connections += 1
        try:
            super().handle()
        finally:
            with self.server.lock:
                self.server.connections -= 1

    def do_POST(self):
        server, length = self.server, int(self.headers["Content-Length"])
        if len(data := self.rfile.read(length)) < length:
            self.close_connection = True
            return
        request = server.receive(self.path, self.headers, data)
        with server.lock:
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        try:
            reply, body = server.reply_to(request)
            time.sleep(reply.delay)
        finally:
            with server.lock:
                server.busy -= 1
        if reply.reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            return
        data = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        kind = "text/html" if isinstance(body, str) else "application/json"
        if request.body.get("stream") and reply.body is None:
            writers = {"messages": _as_anthropic_stream, "chat": _as_ollama_stream}
            writer = writers.get(request.path.rpartition("/")[2], _as_stream)
            data, kind = writer(request, body), "text/event-stream"
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": len(data),
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def _completion(request, reply):
    read = sum(len(text) // 4 + 3 for _, text in request.messages)
    if tools := request.body.get("tools"):
        read += len(json.dumps(tools)) // 4
    wrote = len(reply.text or "") // 4 + 1
    request.billed, request.replied = read + wrote, reply.text
    model = reply.model or request.body["model"]
    message = {"role": "assistant", "content": reply.text, **reply.message}
    if request.path.endswith("/messages"):
        usage = {
            "input_tokens": read - 12,
            "cache_read_input_tokens": 8,
            "cache_creation_input_tokens": 4,
            "output_tokens": wrote,
        }
        uses = [
            {"type": "tool_use", "id": call["id"], **_parsed(call["function"], "input")}
            for call in reply.message.get("tool_calls", ())
        ]
        content = reply.message.get("content") or uses or [{"type": "text", "text": reply.text}]
        head = {"id": "m", "type": "message", "role": "assistant", "stop_reason": "end_turn"}
        return head | {"model": model, "content": content, "usage": usage}
    if request.path == "/api/chat":
        counts = {"prompt_eval_count": read, "eval_count": wrote}
        if calls := message.get("tool_calls"):
            calls = [{"function": _parsed(call["function"], "arguments")} for call in calls]
            message |= {"content": "", "tool_calls": calls}
        return {"model": model, "message": message, "done": True, "done_reason": "stop", **counts}
    choices = [
        {"index": index, "message": message, "finish_reason": reply.finish_reason}
        for index in range(reply.choices)
    ]
    body = {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": choices,
    }
    if reply.usage is BILLED:
        body["usage"] = {
            "prompt_tokens": read,
            "completion_tokens": wrote,
            "total_tokens": read + wrote,
        } | reply.details
    elif reply.usage != "absent":
        body["usage"] = reply.usage
    return body


def _parsed(function, key):
    try:
        return {"name": function["name"], key: json.loads(function["arguments"])}
    except (TypeError, ValueError):
        return {"name": function["name"], key: function["arguments"]}


def _as_anthropic_stream(request, body):
    (block,), usage = body["content"], body["usage"]
    start = body | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    if block["type"] == "text":
        whole, empty, delta, field = block["text"], {"text": ""}, "text_delta", "text"
    else:
        whole, empty = json.dumps(block["input"]), {"input": {}}
        delta, field = "input_json_delta", "partial_json"
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": delta, field: piece}}
            for piece in (whole[:2], whole[2:])
        ),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": body["stop_reason"]},
            "usage": {name: usage[name] for name in ("input_tokens", "output_tokens")},
        },
        {"type": "message_stop"},
    ]
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


def _as_ollama_stream(request, body):
    text = body["message"]["content"]
    first = {"model": body["model"], "message": body["message"] | {"content": text[:2]}}
    last = body | {"message": {"role": "assistant", "content": text[2:]}}
    return "".join(json.dumps(line) + "\n" for line in (first | {"done": False}, last)).encode()


def _as_stream(request, body):
    (choice,), usage = body.pop("choices"), body.pop("usage", None)
    text, calls = choice["message"]["content"] or "", choice["message"].get("tool_calls")
    deltas = [{"role": "assistant", "content": text[:2]}, {"content": text[2:]}]
    for index, call in enumerate(calls or ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        pieces = [call | {"function": {"name": name, "arguments": arguments[:3]}}]
        pieces.append({"function": {"arguments": arguments[3:]}})
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append(
        {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    )
    if request.body.get("stream_options"):
        chunks.append({"choices": [], "usage": usage})
    lines = [json.dumps(body | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]).encode()
