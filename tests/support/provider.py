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
    def endpoint(self):
        return self.path.partition("?")[0].rpartition("/")[2]

    @property
    def messages(self):
        system = self.body.get("system") or self.body.get("instructions")
        listed = [{"role": "system", "content": system}] if system else []
        items = self.body["input" if self.endpoint == "responses" else "messages"]
        listed += [{"role": "user", "content": items}] if isinstance(items, str) else items
        return [
            (role, text[0].get("text", "") if isinstance(text, list) else text)
            for m in listed
            for role in [m.get("role", "tool" if "output" in m else "assistant")]
            for text in [m.get("content") or m.get("output") or ""]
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
    fields: dict = field(default_factory=dict)  # laid over the completion, streamed or not
    stream_error: str | None = None  # a stream ends in this error, in place of its last events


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
        return reply, body_of(request, reply)

    def billed(self, arm=None):
        return sum(each.billed for each in self.requests if arm in (None, each.arm))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.002)


def together(count, script):
    """A script that answers none of the first `count` requests until all of them have come."""
    everyone = threading.Barrier(count, timeout=60)

    def gathering(request):
        if request.number <= count:
            everyone.wait()
        return script(request)

    return gathering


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
            writer = _STREAMS.get(request.endpoint, _as_stream)
            data, kind = writer(request, body, reply.stream_error), "text/event-stream"
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": kind,
            "Content-Length": len(data),
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def body_of(request, reply):
    return _completion(request, reply) | reply.fields if reply.body is None else reply.body


def _completion(request, reply):
    read = sum(len(text) // 4 + 3 for _, text in request.messages)
    if tools := request.body.get("tools"):
        read += len(json.dumps(tools)) // 4
    wrote = len(reply.text or "") // 4 + 1
    request.billed, request.replied = read + wrote, reply.text
    model = reply.model or request.body["model"]
    message = {"role": "assistant", "content": reply.text, **reply.message}
    if request.endpoint == "messages":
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
    if request.endpoint == "responses":
        usage = {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": wrote,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + wrote,
        } | reply.details
        body = _response(request, model, message)
        if reply.usage != "absent":
            body["usage"] = usage if reply.usage is BILLED else reply.usage
        return body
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


def _response(request, model, message):
    output = []
    if message["content"] is not None:
        part = {"type": "output_text", "text": message["content"], "annotations": []}
        output.append({"type": "message", "role": "assistant", "content": [part]})
    for call in message.get("tool_calls") or ():
        output.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    return {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": model,
        "output": [
            item | {"id": f"item_{request.number}_{index}", "status": "completed"}
            for index, item in enumerate(output)
        ],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def _parsed(function, key):
    try:
        return {"name": function["name"], key: json.loads(function["arguments"])}
    except (TypeError, ValueError):
        return {"name": function["name"], key: function["arguments"]}


def _named_events(events):
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


def _as_anthropic_stream(request, body, failure):
    usage = body["usage"]
    start = body | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(body["content"]):
        events += [event | {"index": index} for event in _block_events(block)]
    if failure:
        error = {"type": "overloaded_error", "message": failure}
        return _named_events([*events, {"type": "error", "error": error}])
    end = {
        "type": "message_delta",
        "delta": {"stop_reason": body["stop_reason"]},
        "usage": {name: usage[name] for name in ("input_tokens", "output_tokens")},
    }
    return _named_events([*events, end, {"type": "message_stop"}])


def _block_events(block):
    if block["type"] == "text":
        whole, empty, delta, field = block["text"], {"text": ""}, "text_delta", "text"
    elif block["type"] == "thinking":
        whole, empty = block["thinking"], {"thinking": "", "signature": ""}
        delta, field = "thinking_delta", "thinking"
    else:
        whole, empty = json.dumps(block["input"]), {"input": {}}
        delta, field = "input_json_delta", "partial_json"
    deltas = [{"type": delta, field: piece} for piece in (whole[:2], whole[2:])]
    if "signature" in block:
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    return [
        {"type": "content_block_start", "content_block": block | empty},
        *({"type": "content_block_delta", "delta": delta} for delta in deltas),
        {"type": "content_block_stop"},
    ]


def _as_responses_stream(request, body, failure):
    start = body | {"status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": start}]
    for index, item in enumerate(body["output"]):
        events += [event | {"output_index": index} for event in _item_events(item)]
    if failure:
        events.append({"type": "error", "code": "server_error", "message": failure, "param": None})
    else:
        events.append({"type": "response.completed", "response": body})
    return _named_events(event | {"sequence_number": n} for n, event in enumerate(events))


def _item_events(item):
    if item["type"] == "message":
        (part,), empty = item["content"], {"content": []}
        text, at = part["text"], {"content_index": 0, "logprobs": []}
        inner = [
            {"type": "response.content_part.added", "part": part | {"text": ""}, **at},
            {"type": "response.output_text.delta", "delta": text[:2], **at},
            {"type": "response.output_text.delta", "delta": text[2:], **at},
            {"type": "response.output_text.done", "text": text, **at},
            {"type": "response.content_part.done", "part": part, **at},
        ]
    else:
        text, empty, kind = item["arguments"], {"arguments": ""}, "response.function_call_arguments"
        inner = [
            {"type": f"{kind}.delta", "delta": text[:2]},
            {"type": f"{kind}.delta", "delta": text[2:]},
            {"type": f"{kind}.done", "name": item["name"], "arguments": text},
        ]
    return [
        {"type": "response.output_item.added", "item": item | empty | {"status": "in_progress"}},
        *(event | {"item_id": item["id"]} for event in inner),
        {"type": "response.output_item.done", "item": item},
    ]


def _as_ollama_stream(request, body, failure):
    text = body["message"]["content"]
    first = {"model": body["model"], "message": body["message"] | {"content": text[:2]}}
    last = body | {"message": {"role": "assistant", "content": text[2:]}}
    last = {"error": failure} if failure else last
    return "".join(json.dumps(line) + "\n" for line in (first | {"done": False}, last)).encode()


def _as_stream(request, body, failure):
    (choice,), usage = body.pop("choices"), body.pop("usage", None)
    text, calls = choice["message"]["content"] or "", choice["message"].get("tool_calls")
    deltas = [{"role": "assistant", "content": text[:2]}, {"content": text[2:]}]
    for index, call in enumerate(calls or ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        pieces = [call | {"function": {"name": name, "arguments": arguments[:3]}}]
        pieces.append({"function": {"arguments": arguments[3:]}})
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in pieces]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    if not failure:
        end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        chunks.append({"choices": [end]})
        if request.body.get("stream_options"):
            chunks.append({"choices": [], "usage": usage})
    lines = [json.dumps(body | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    error = {"error": {"type": "server_error", "message": failure}}
    lines.append(json.dumps(error) if failure else "[DONE]")
    return "".join(f"data: {line}\n\n" for line in lines).encode()


_STREAMS = {
    "messages": _as_anthropic_stream,
    "responses": _as_responses_stream,
    "chat": _as_ollama_stream,
}
