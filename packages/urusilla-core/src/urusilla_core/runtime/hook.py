"""The one hook: it wraps `send` on the HTTP clients that providers' SDKs use, and rewrites and
records each model request there. All other traffic passes untouched, and so does a request after
any fault of ours.
"""

import contextlib
import json
import os
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body, Request, shapes, streams
from urusilla_core.chat.wire import Api, others
from urusilla_core.runtime import recording
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, as_name
from urusilla_core.runtime.patching import patches
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.recording import Recording
from urusilla_core.runtime.rollout import AppliedPolicy, ModelCall, Rewrite, scope, within

_LAST_EVENTS = (b"data: [DONE]", b'"message_stop"}')
_PAUSE_S = 0.01

_in_use: list[AppliedPolicy] = []
_streams: set["_Exchange"] = set()
# Each tells whether its framework is making this call, outside the methods that it wraps.
call_finders: list[Callable[[], ModelCall | None]] = []


def record(path: str | Path) -> contextlib.AbstractContextManager[Recording]:
    """Inside this block, every model call of the process is added to the file at `path`."""
    return recording_of(None, path)


@contextlib.contextmanager
def recording_of(framework: str | None, path: str | Path) -> Iterator[Recording]:
    """It leaves out calls that another framework makes."""
    with patches.held(), recording.opened(Path(path), framework) as opened:
        try:
            yield opened
        finally:
            if recording.is_the_last(opened):
                for exchange in _streams.copy():  # which the app still holds, half read
                    exchange.finish()


@contextlib.contextmanager
def use(policy: Policy, *, share: float = 1) -> Iterator[None]:
    """Inside this block, `policy` is applied to every model call of the process.

    With a `share` below 1, only that share of conversations get it.
    """
    _in_use.append(applied := AppliedPolicy(policy, share))
    try:
        with patches.held(), within(used=applied):
            yield
    finally:
        _in_use.remove(applied)


@contextlib.contextmanager
def applying(*policies: AppliedPolicy) -> Iterator[None]:
    """For a framework's wrapper: the requests of this one call get these policies."""
    now = scope.get()
    with patches.held(), within(wrapped=(*now.wrapped, *policies), rewrites=now.rewrites):
        yield


@contextlib.contextmanager
def model_call(framework: str, agent: str | None) -> Iterator[ModelCall]:
    call = ModelCall(framework, agent)
    if outer := scope.get().call:
        outer.is_covered = True
        call.agent = agent or outer.agent
    with within(call=call):
        yield call


def can_rewrite(client: object) -> bool:
    """Whether a framework's model client sends through an SDK whose requests we can change."""
    for sdk in (getattr(client, name, None) for name in ("_client", "_async_client")):
        is_signed = "bedrock" in type(sdk).__name__.lower()
        if hasattr(getattr(sdk, "_client", None), "build_request") and not is_signed:
            return True
    return False


def _wrap_clients(library: Any) -> None:
    def hooked(send: Any) -> Any:
        def hooked_send(self: Any, request: Any, **options: Any) -> Any:
            if not (exchange := _begin(request)):
                return send(self, request, **options)
            while recording.is_behind():
                time.sleep(_PAUSE_S)
            with exchange.failing_on_error(), within(is_hooked=True):
                return exchange.watch(send(self, exchange.to_send, **options))

        return hooked_send

    def hooked_async(send: Any) -> Any:
        async def hooked_send(self: Any, request: Any, **options: Any) -> Any:
            if not (exchange := _begin(request)):
                return await send(self, request, **options)
            while recording.is_behind():
                import anyio  # httpx's own, which works under asyncio and trio

                await anyio.sleep(_PAUSE_S)
            with exchange.failing_on_error(), within(is_hooked=True):
                return exchange.watch(await send(self, exchange.to_send, **options))

        return hooked_send

    patches.wrap(library.Client, "send", hooked)
    patches.wrap(library.AsyncClient, "send", hooked_async)


patches.register("httpx", _wrap_clients)
patches.register("httpx2", _wrap_clients)


def _begin(request: Any) -> "_Exchange | None":
    with contextlib.suppress(Exception):
        now = scope.get()
        is_wanted = (_in_use or now.wrapped or recording.is_open()) and not now.is_hooked
        if is_wanted and request.method == "POST" and request.url.path.endswith(shapes.PATHS):
            body = _parsed(request.content)
            if api := shapes.dialect_at(request.url.path, body):
                return _Exchange(request, api, body)
    return None


def _parsed(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except ValueError:  # the slower reader takes NaN, and half a surrogate pair
        return json.loads(content)


class _Exchange:
    """One model request, from before it leaves until its reply has been read."""

    def __init__(self, request: Any, api: Api, body: Body) -> None:
        self.to_send = request
        self._scope = now = scope.get()
        self._at = time.time()
        self._url = request.url
        self._chunks: list[bytes] = []
        self._is_waiting = False  # for the next chunk
        self._is_finished = False
        self._process = os.getpid()  # a forked child leaves this call to its parent
        call = now.call or next(filter(None, (find() for find in call_finders)), None)
        if call:
            call.is_covered = True
        self._framework = call.framework if call else None
        self._agent = now.agent or (call.agent if call else None)
        self._api = api
        self._body = body  # as it is to be sent
        if self._url.path.endswith(shapes.HOSTED_CLAUDE):
            named = self._url.path.rpartition("/model")[2].split("/")[1]
            body["model"] = named.removesuffix(":rawPredict").removesuffix(":streamRawPredict")
        self._rewrites: list[Rewrite] = []
        for policy in self._policies():
            try:
                self._rewrite(policy)
            except Exception as error:
                policy.warn_of(error)

    def _policies(self) -> Iterator[Policy]:
        now = self._scope
        # A thread that the block did not start has no scope, and takes the latest policy.
        used = [now.used] if now.used in _in_use else _in_use[-1:]
        done_above = [each.policy for each in now.rewrites]
        for applied in filter(None, (*now.wrapped, *used)):
            if not now.is_a_study and (policy := applied.policy_now()):
                yield policy.left_to_the_wire if policy in done_above else policy

    def _rewrite(self, policy: Policy) -> None:
        try:
            read = self._api.read_request(self._body)
            if (sent := policy.rewrite(read, agent=self._agent)) == read:
                return
            changed = self._api.write_back(self._body, read, sent)
        except Exception as error:
            self._send_instead(policy.after_a_fault(error, self._body, self._agent))
        else:
            self._send_instead(changed)
            self._rewrites.insert(0, Rewrite(policy, read, sent))

    def _send_instead(self, body: Body) -> None:
        if body is self._body:
            return
        request, is_hosted = self.to_send, self._url.path.endswith(shapes.HOSTED_CLAUDE)
        if request.headers.get("authorization", "").startswith("AWS4-"):
            raise InputError("AWS has signed its bytes")
        is_named_in_url = is_hosted or "/deployments/" in self._url.path
        if is_named_in_url and body.get("model") != self._body.get("model"):
            raise InputError("its URL names the model, so `model` cannot change it")
        content = msgspec.json.encode(others(body, ("model",)) if is_hosted else body)
        headers = request.headers.copy()
        headers["Content-Length"] = str(len(content))
        self.to_send = type(request)(
            request.method,
            request.url,
            headers=headers,
            content=content,
            extensions=request.extensions,
        )
        self._body = body

    @contextlib.contextmanager
    def failing_on_error(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:  # the app stopped reading
            self.finish()
            raise
        except BaseException as error:
            # A stream that the app gave up was answered, and is billed.
            is_given_up = self._chunks and not isinstance(error, Exception)
            self.finish(None if is_given_up else type(error).__name__)
            raise

    def watch(self, response: Any) -> Any:
        with contextlib.suppress(Exception):
            if not response.is_success:
                self.finish(f"HTTP {response.status_code}")
            elif response.is_closed:
                self._chunks.append(response.content)
                self.finish(is_whole=True)
            elif recording.is_open():
                _streams.add(self)
                weakref.finalize(response, self.finish)
                self._overhear(response)
        return response

    def _overhear(self, response: Any) -> None:
        """The app keeps the very response that it would have had."""
        read, read_async = response.iter_bytes, response.aiter_bytes
        close, close_async = response.close, response.aclose

        # Reading closes the response before its last bytes, or its error, are passed on.
        def iter_bytes(*arguments: Any, **options: Any) -> Iterator[bytes]:
            self._is_waiting = True
            with self.failing_on_error():
                for chunk in read(*arguments, **options):
                    yield self._heard(chunk)
                    self._is_waiting = True
            self.finish(is_whole=True)

        async def aiter_bytes(*arguments: Any, **options: Any) -> AsyncIterator[bytes]:
            self._is_waiting = True
            with self.failing_on_error():
                async for chunk in read_async(*arguments, **options):
                    yield self._heard(chunk)
                    self._is_waiting = True
            self.finish(is_whole=True)

        def closing() -> None:
            if not self._is_waiting:
                self.finish()
            close()

        async def closing_async() -> None:
            if not self._is_waiting:
                self.finish()
            await close_async()

        vars(response).update(
            iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=closing, aclose=closing_async
        )

    def _heard(self, chunk: bytes) -> bytes:
        """A framework may drop a stream at its last event, and never close it."""
        self._is_waiting = False
        self._chunks.append(chunk)
        if chunk.rstrip().endswith(_LAST_EVENTS):
            self.finish(is_whole=True)
        return chunk

    def finish(self, failure: str | None = None, *, is_whole: bool = False) -> None:
        _streams.discard(self)
        if self._is_finished or self._process != os.getpid():
            return
        self._is_finished = True
        size = len(self.to_send.content) + sum(map(len, self._chunks))
        describe = partial(self._describe, failure, is_whole)
        recording.record(describe, self._framework, self._scope, self._rewrites, size)

    def _as_sent(self) -> Request:
        if not self._rewrites:
            return self._api.read_request(self._body)
        # Its messages are known, with any moved lines apart, as the audit prices them.
        rest: Body = self._body | {"input" if self._api is shapes.RESPONSES else "messages": []}
        return replace(self._api.read_request(rest), messages=self._rewrites[0].sent.messages)

    def _describe(self, failure: str | None, is_whole: bool) -> LoggedCall:
        request = self._as_sent()
        received, reply = b"".join(self._chunks), None
        is_streamed = request.settings.get("stream")
        with contextlib.suppress(ValueError):
            reply = streams.assembled(received) if is_streamed else _parsed(received)
        response = shapes.read_response(reply)
        if isinstance(reply, dict) and reply.get("error") and not response.message:
            failure = failure or "an error in place of a reply"
        elif is_whole and is_streamed and streams.broke_off(received, reply):
            failure = failure or "the stream broke off"
        url = self._url
        return LoggedCall(
            request,
            response,
            as_name(self._agent) or UNNAMED,
            at=self._at,
            endpoint=f"{url.scheme}://{url.netloc.decode()}{url.path}",
            failure=failure,
        )
