"""Records what a provider SDK's HTTP client sends and receives, below every framework's logger."""

import contextlib
import inspect
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any
from weakref import WeakSet

from urusilla_core.chat import shapes, streams
from urusilla_core.runtime import recording, rollout
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, as_name

_CHAT_PATHS = (
    *("/chat/completions", "/messages", "/api/chat", "/responses"),
    *("/invoke", "/invoke-with-response-stream", "awPredict"),  # Anthropic on Bedrock and Vertex
)


_LAST_EVENTS = (b"data: [DONE]", b'"message_stop"}')


@dataclass
class ModelCall:
    """One call of a framework's model client, while it lasts."""

    agent: str | None
    is_covered: bool = False  # a tap, or a client that this one delegates to, will record it


current_call: ContextVar[ModelCall | None] = ContextVar("urusilla_model_call", default=None)


class Taps:
    """One framework's taps. Each lies on one client object, and is taken off by `close`."""

    def __init__(self, framework: str, find_agent: Callable[[], str | None]) -> None:
        self._framework, self._find_agent = framework, find_agent
        self._clients: WeakSet[Any] = WeakSet()
        self._streams: WeakSet[_Exchange] = WeakSet()
        self._is_closed = False

    def call_on(self, client: Any) -> ModelCall:
        """Taps each SDK that a framework's model client holds."""
        call = ModelCall(None)
        with contextlib.suppress(Exception):
            call.agent = self._find_agent()
            for sdk in (getattr(client, name, None) for name in ("_client", "_async_client")):
                http = getattr(sdk, "_client", None)
                if hasattr(http, "send") and hasattr(http, "build_request"):
                    self._tap(http)
                    call.is_covered = True
        if outer := current_call.get():
            outer.is_covered, call.agent = True, call.agent or outer.agent
        return call

    def _tap(self, http: Any) -> None:
        if http in self._clients:
            return
        self._clients.add(http)
        send = http.send

        def tapped(request: Any, **options: Any) -> Any:
            exchange = self._begin(request)
            return self._watch(exchange, send(request, **options))

        async def tapped_async(request: Any, **options: Any) -> Any:
            exchange = self._begin(request)
            return self._watch(exchange, await send(request, **options))

        http.send = tapped_async if hasattr(http, "aclose") else tapped
        vars(http.send).update(taps=self, untapped=send)

    def close(self) -> None:
        for exchange in list(self._streams):
            exchange.finish()
        self._is_closed = True
        for http in list(self._clients):
            if getattr(http.send, "taps", None) is self:  # or else it stays, and does nothing
                http.send = http.send.untapped

    def _begin(self, request: Any) -> "_Exchange | None":
        with contextlib.suppress(Exception):
            if (
                not self._is_closed
                and request.method == "POST"
                and request.url.path.endswith(_CHAT_PATHS)
            ):
                call = current_call.get()
                return _Exchange(
                    self._framework, request, call.agent if call else self._find_agent()
                )
        return None

    def _watch(self, exchange: "_Exchange | None", response: Any) -> Any:
        with contextlib.suppress(Exception):
            if exchange and response.is_success and response.is_closed:
                exchange.chunks.append(response.content)
                exchange.finish()
            elif exchange and response.is_success:
                self._streams.add(exchange)
                _tee(response, exchange)
        return response


class _Exchange:
    def __init__(self, framework: str, request: Any, agent: str | None) -> None:
        self._framework, self._request, self._agent = framework, request, agent
        self._at, self._circumstances = time.time(), rollout.circumstances()
        self._is_finished = False
        self.chunks: list[bytes] = []

    def heard(self, chunk: bytes) -> bytes:
        """A framework may drop a stream at its last event, and never close it."""
        self.chunks.append(chunk)
        if chunk.rstrip().endswith(_LAST_EVENTS):
            self.finish()
        return chunk

    def finish(self) -> None:
        if not self._is_finished:
            self._is_finished = True
            recording.record(self._framework, self._describe, self._circumstances)

    def _describe(self) -> LoggedCall:
        body, received = json.loads(self._request.content), b"".join(self.chunks)
        api = next(
            (a for a in shapes.APIS.values() if self._request.url.path.endswith(a.path)), None
        )
        request = api.read_request(body) if api else shapes.read_request(body)
        try:
            reply = (
                streams.assembled(received)
                if request.settings.get("stream")
                else json.loads(received)
            )
        except ValueError:
            reply = None
        agent = as_name(self._agent) or UNNAMED
        return LoggedCall(request, shapes.read_response(reply), agent, at=self._at)


def _tee(response: Any, exchange: _Exchange) -> None:
    """The app keeps the very response that it would have had. Only its reading is overheard."""
    read, read_async = response.iter_bytes, response.aiter_bytes
    close, close_async = response.close, response.aclose

    def iter_bytes(*arguments: Any, **options: Any) -> Iterator[bytes]:
        try:
            for chunk in read(*arguments, **options):
                yield exchange.heard(chunk)
        finally:
            exchange.finish()

    async def aiter_bytes(*arguments: Any, **options: Any) -> AsyncIterator[bytes]:
        try:
            async for chunk in read_async(*arguments, **options):
                yield exchange.heard(chunk)
        finally:
            exchange.finish()

    def closing() -> None:
        exchange.finish()
        close()

    async def closing_async() -> None:
        exchange.finish()
        await close_async()

    vars(response).update(
        iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=closing, aclose=closing_async
    )


@contextlib.contextmanager
def during(call: ModelCall) -> Iterator[None]:
    token = current_call.set(call)
    try:
        yield
    finally:
        current_call.reset(token)


def patch(
    undoing: contextlib.ExitStack, owner: type, name: str, wrap: Callable[[Any], Any]
) -> None:
    """Wraps a method until `undoing` closes."""
    original = vars(owner)[name]
    setattr(owner, name, wraps(original)(wrap(original)))
    undoing.callback(setattr, owner, name, original)


def calling(kind: type) -> Any:
    """The nearest object of this kind up the stack. Frameworks do not name the agent reliably."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_varnames[:1] == ("self",) and isinstance(
            found := frame.f_locals.get("self"), kind
        ):
            return found
    return None
