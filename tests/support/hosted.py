"""A script for `Provider` that caches, charges and refuses as the hosted providers document.

It judges the product, so it imports nothing from it. A token is four characters: of a text, a
result, a call's name and arguments, or a definition in compact JSON.
"""

import hashlib
import itertools
import json
import re
import threading
from dataclasses import dataclass, replace

from support.provider import Reply, Request, body_of

PATHS = {"chat": "/v1/chat/completions", "anthropic": "/v1/messages", "responses": "/v1/responses"}
SECONDS = {"5m": 300, "1h": 3600, "24h": 86400}
TIERS = {"flex": 0.5, "priority": 2}
STEP, LOOK_BACK, MOST_MARKS, LONG_PROMPT = 128, 20, 4, 200_000
THOUGHT = "Let me think."


@dataclass(frozen=True)
class Model:
    """Prices are in dollars for a million tokens."""

    input: float
    cached: float
    output: float
    least_prefix: int = 1024
    needs_marks: bool = False
    is_dearer_when_long: bool = False


MODELS = {
    "gpt-5": Model(1.25, 0.125, 10),
    "gpt-5-mini": Model(0.25, 0.025, 2),
    "gpt-5-nano": Model(0.05, 0.005, 0.4),
    "gpt-4o": Model(2.5, 1.25, 10),
    "gpt-4o-mini": Model(0.15, 0.075, 0.6),
    "claude-sonnet-4-5": Model(3, 0.3, 15, 1024, needs_marks=True, is_dearer_when_long=True),
    "claude-haiku-4-5": Model(1, 0.1, 5, 4096, needs_marks=True),
    "claude-opus-4-8": Model(5, 0.5, 25, 1024, needs_marks=True),
    "claude-opus-5": Model(5, 0.5, 25, 512, needs_marks=True),
}


@dataclass(frozen=True)
class Block:
    role: str  # "tools" for a definition, and "tool" for a result
    kind: str
    text: str
    mark: str | None = None  # its time to live
    call: str | None = None
    signature: str | None = None


@dataclass(frozen=True)
class Tokens:
    prompt: int  # with those that were read from the cache, or written to it
    output: int
    read: int
    written_5m: int = 0
    written_1h: int = 0

    @property
    def written(self):
        return self.written_5m + self.written_1h

    @property
    def plain(self):
        return self.prompt - self.read - self.written


class Refusal(Exception):
    pass


class Hosted:
    def __init__(self, answer=lambda request: "Noted."):
        self.answer = answer
        self.now = 0
        self.delay = 0  # seconds until a reply begins, and what its call wrote can be read
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self.forget()

    def forget(self):
        self.by_model = {}
        self.refused = []
        self._ready = {}  # for each prefix, when it can first be read
        self._cache = {}  # for each prefix, when it was last used and how long it lasts

    @property
    def ledger(self):
        return sum(self.by_model.values())

    def exchange(self, path, body, key=None):
        """The response's body, or the error's, with no socket."""
        request = Request(0, path, {"x-api-key": key}, body, self.now, b"")
        return body_of(request, self(request))

    def __call__(self, request):
        name = re.sub(r"\A\w+/|-\d{4}-?\d\d-?\d\d\Z", "", request.body["model"])
        try:
            if name not in MODELS:
                raise Refusal(f"no model named {name}")
            blocks = blocks_of(request)
            _check_tools(request, blocks)
            _check_signatures(blocks)
            blocks = _with_checked_marks(request.body, blocks, MODELS[name])
        except Refusal as refusal:
            self.refused.append(str(refusal))
            error = {"type": "invalid_request_error", "message": str(refusal)}
            return Reply(status=400, body={"type": "error", "error": error})
        message = self.answer(request)
        message = {"content": message} if isinstance(message, str) else message
        content = as_content(message)
        thinking = (request.body.get("thinking") or {}).get("type", "disabled")
        if request.endpoint == "messages" and thinking != "disabled":
            signed = {"thinking": THOUGHT, "signature": _signature(blocks, THOUGHT)}
            content.insert(0, {"type": "thinking", **signed})
        output = sum(len(_part("assistant", part).text) for part in content) // 4
        with self._lock:
            use_cache = self._by_marks if MODELS[name].needs_marks else self._by_steps
            prompt = sum(len(block.text) for block in blocks) // 4
            tokens = Tokens(prompt, output, *use_cache(name, request, blocks))
            cost = _cost(MODELS[name], tokens) * TIERS.get(_tier(request), 1)
            self.by_model[name] = self.by_model.get(name, 0) + cost
            number = next(self._numbers)
        calls = message.get("tool_calls")
        return Reply(
            message.get("content"),
            message={"tool_calls": calls} if calls else {},
            finish_reason="tool_calls" if calls else "stop",
            fields=_fields(request, MODELS[name], number, content, tokens),
        )

    def _holds(self, prefix):
        used, lasts = self._cache.get(prefix, (self.now, 0))
        return self.now - used < lasts

    def _can_read(self, prefix):
        return self._holds(prefix) and self._ready[prefix] <= self.now

    def _keep(self, prefix, seconds=0):
        """Using a prefix starts its own time again."""
        if not self._holds(prefix):
            self._ready[prefix] = self.now + self.delay
        self._cache[prefix] = self.now, self._cache[prefix][1] if self._holds(prefix) else seconds

    def _by_steps(self, name, request, blocks):
        body, digest, length, read = request.body, _workspace(name, request), 0, 0
        seconds = SECONDS["5m" if body.get("prompt_cache_retention") == "in_memory" else "24h"]
        for block in blocks:
            digest.update(_encoded((block.role, block.kind, block.call)))
            at = 0
            while piece := block.text[at : at + 4 * STEP - length % (4 * STEP)]:
                digest.update(piece.encode(errors="surrogatepass"))
                at += len(piece)
                length += len(piece)
                if length % (4 * STEP) == 0 and length // 4 >= MODELS[name].least_prefix:
                    if self._can_read(digest.digest()):
                        read = length // 4
                    self._keep(digest.digest(), seconds)
        return (read,)

    def _by_marks(self, name, request, blocks):
        body, digest, prefixes = request.body, _workspace(name, request), []
        for block in blocks:
            digest.update(_identity(block))
            if block.role not in ("tools", "system"):
                digest.update(_encoded((body.get("tool_choice"), body.get("thinking"))))
            prefixes.append(digest.digest())
        sizes = [length // 4 for length in itertools.accumulate(len(b.text) for b in blocks)]
        least = MODELS[name].least_prefix
        marks = [n for n, block in enumerate(blocks) if block.mark and sizes[n] >= least]
        seen = [n for mark in marks for n in range(max(mark - LOOK_BACK + 1, 0), mark + 1)]
        read = 0
        if hits := [n for n in seen if self._can_read(prefixes[n])]:
            read = sizes[max(hits)]
            self._keep(prefixes[max(hits)])
        for n in marks:
            self._keep(prefixes[n], SECONDS[blocks[n].mark])
        for_an_hour = max([read, *(sizes[n] for n in marks if blocks[n].mark == "1h")])
        in_all = max([read, *(sizes[n] for n in marks)])
        return read, in_all - for_an_hour, for_an_hour - read


def _workspace(model, request):
    """Each key has a cache of its own for each model."""
    key = request.headers.get("x-api-key") or request.headers.get("authorization")
    return hashlib.sha256(_encoded((model, key)))


def _cost(model, tokens):
    sent = model.input * (tokens.plain + 1.25 * tokens.written_5m + 2 * tokens.written_1h)
    sent += model.cached * tokens.read
    received = model.output * tokens.output
    if model.is_dearer_when_long and tokens.prompt > LONG_PROMPT:
        return (2 * sent + 1.5 * received) / 1e6
    return (sent + received) / 1e6


def _tier(request):
    if request.endpoint == "messages":
        return "standard"
    return tier if (tier := request.body.get("service_tier")) in TIERS else "default"


def _fields(request, model, number, content, tokens):
    split = {
        "ephemeral_5m_input_tokens": tokens.written_5m,
        "ephemeral_1h_input_tokens": tokens.written_1h,
    }
    claudes = {
        "cache_read_input_tokens": tokens.read,
        "cache_creation_input_tokens": tokens.written,
    }
    if request.endpoint == "messages":
        usage = {"input_tokens": tokens.plain, "output_tokens": tokens.output, **claudes}
        usage |= {"cache_creation": split, "service_tier": _tier(request)}
        stop = "tool_use" if any(part["type"] == "tool_use" for part in content) else "end_turn"
        return {"id": f"msg_{number}", "content": content, "stop_reason": stop, "usage": usage}
    is_chat = request.endpoint != "responses"
    sent, received = ("prompt", "completion") if is_chat else ("input", "output")
    details = {"cached_tokens": tokens.read}
    usage = {
        f"{sent}_tokens": tokens.prompt,
        f"{sent}_tokens_details": details,
        f"{received}_tokens": tokens.output,
        f"{received}_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens.prompt + tokens.output,
    }
    if not is_chat:
        details["cache_write_tokens"] = tokens.written
    elif model.needs_marks:  # as LiteLLM's gateway reports it
        details |= {"cache_creation_tokens": tokens.written, "cache_creation_token_details": split}
        usage |= claudes
    identifier = f"chatcmpl-{number}" if is_chat else f"resp_{number}"
    return {"id": identifier, "service_tier": _tier(request), "usage": usage}


def as_content(message):
    """A chat-shaped assistant message as Anthropic's blocks."""
    content = [{"type": "text", "text": message["content"]}] if message.get("content") else []
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        content.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return content


def blocks_of(request):
    """The prompt of any dialect, in the order in which a cache reads it."""
    body = request.body
    blocks = [
        _definition(tool) for tool in body.get("tools") or () if not tool.get("defer_loading")
    ]
    blocks += _content("system", body.get("system") or body.get("instructions"))
    items = body["input" if request.endpoint == "responses" else "messages"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        blocks += _item(item)
    return blocks


def _definition(tool):
    fields = tool.get("function", tool)
    text = _compact({key: value for key, value in fields.items() if key != "cache_control"})
    return Block("tools", "definition", text, _mark(tool) or _mark(fields))


def _item(item):
    if item.get("type") == "function_call":
        return [_call(item["call_id"], item["name"], item["arguments"], _mark(item))]
    if item.get("type") == "function_call_output":
        return [_result(item["call_id"], item["output"], _mark(item))]
    if "role" not in item:
        return [Block("assistant", item["type"], _compact(item), _mark(item))]
    if item["role"] == "tool":
        return [_result(item["tool_call_id"], item["content"], _mark(item))]
    blocks = _content(item["role"], item.get("content"))
    for call in item.get("tool_calls") or ():
        function = call["function"]
        blocks.append(_call(call["id"], function["name"], function["arguments"], _mark(call)))
    if _mark(item):  # a gateway puts it on the message's last block
        last = blocks.pop() if blocks else Block(item["role"], "text", "")
        blocks.append(replace(last, mark=_mark(item)))
    return blocks


def _content(role, content):
    if content and isinstance(content, str):
        return [Block(role, "text", content)]
    return [_part(role, part) for part in content or ()]


def _part(role, part):
    kind, mark = part["type"], _mark(part)
    if kind in ("text", "input_text", "output_text"):
        return Block(role, "text", part["text"], mark)
    if kind == "thinking":
        return Block(role, kind, part["thinking"], mark, signature=part.get("signature"))
    if kind == "tool_use":
        return _call(part["id"], part["name"], _compact(part["input"]), mark)
    if kind == "tool_result":
        if any(inner.mark for inner in _content(role, part.get("content"))):
            raise Refusal("a mark inside a tool_result's content")
        return _result(part["tool_use_id"], part.get("content"), mark)
    unmarked = {key: value for key, value in part.items() if key != "cache_control"}
    return Block(role, kind, _compact(unmarked), mark)


def _call(identifier, name, arguments, mark):
    return Block("assistant", "call", name + arguments, mark, identifier)


def _result(identifier, content, mark):
    parts = _content("tool", content)
    for part in parts:  # a gateway lifts a part's mark to the result
        _check_place(part)
        mark = part.mark or mark
    return Block("tool", "result", "".join(part.text for part in parts), mark, identifier)


def _mark(holder):
    control = holder.get("cache_control")
    return control.get("ttl", "5m") if control else None


def _check_place(block):
    if block.mark and block.kind.endswith("thinking"):
        raise Refusal("a mark on a thinking block")
    if block.mark and block.kind == "text" and not block.text.strip():
        raise Refusal("a mark on an empty text")


def _with_checked_marks(body, blocks, model):
    """The blocks, with a top-level mark on the last one that can take it."""
    marks = [mark for mark in [*(block.mark for block in blocks), _mark(body)] if mark]
    if marks and not model.needs_marks:
        raise Refusal("a mark sent to an OpenAI model")
    if len(marks) > MOST_MARKS:
        raise Refusal("more than four marks")
    if set(marks) - {"5m", "1h"}:
        raise Refusal("a mark with an unknown ttl")
    if ("5m", "1h") in itertools.pairwise(marks):
        raise Refusal("a 1h mark after a 5m one")
    for block in blocks:
        _check_place(block)
    last = max((n for n, b in enumerate(blocks) if b.text and "thinking" not in b.kind), default=-1)
    return [
        replace(b, mark=b.mark or _mark(body)) if n == last else b for n, b in enumerate(blocks)
    ]


def _check_tools(request, blocks):
    body = request.body
    if request.endpoint == "messages":
        if any("function" in t or t.get("type") == "function" for t in body.get("tools") or ()):
            raise Refusal("an OpenAI-shaped tool in Anthropic's dialect")
        for message in body["messages"]:
            if message["role"] not in ("user", "assistant"):
                raise Refusal(f"a {message['role']}-role message in Anthropic's dialect")
    for name in ("tool_choice", "parallel_tool_calls"):
        if body.get(name) is not None and not body.get("tools"):
            raise Refusal(f"{name} with no tools")
    waiting = set()
    for role, run in itertools.groupby(blocks, lambda block: block.role):
        calls = {block.call for block in run if block.call}
        if waiting and not (role == "tool" and waiting <= calls):
            break
        waiting = calls if role == "assistant" else set()
    if waiting:
        raise Refusal("a tool call without its result")


def _check_signatures(blocks):
    for n, block in enumerate(blocks):
        if block.kind == "thinking" and block.signature != _signature(blocks[:n], block.text):
            raise Refusal("signed thinking after a change to what came before it")


def _signature(before, thought):
    return hashlib.sha256(b"".join([*map(_identity, before), _encoded(thought)])).hexdigest()


def _identity(block):
    return _encoded((block.role, block.kind, block.call, block.text))


def _encoded(value):
    return json.dumps(value).encode()


def _compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
