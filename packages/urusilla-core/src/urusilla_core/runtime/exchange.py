"""One model request of an app, from before it leaves until its reply has been read."""

import contextlib
import hashlib
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from msgspec.structs import replace

from urusilla_core.chat import Body, Request, Response, shapes, streams
from urusilla_core.chat.wire import MISSHAPEN, Api, others
from urusilla_core.runtime import recording
from urusilla_core.runtime.bodies import parsed
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, Outline, as_name
from urusilla_core.runtime.changing import Outgoing
from urusilla_core.runtime.rollout import ModelCall, Scope

# Another package may have kept a wrapper of ours, which then lies under the one that is sending.
is_sending: ContextVar[bool] = ContextVar("urusilla_is_sending", default=False)


_KEY_HEADERS = (b"x-api-key", b"api-key", b"authorization")


class Exchange:
    """As a block, it spans the sending of the request."""

    def __init__(
        self, request: Any, path: str, api: Api, body: Body, now: Scope, call: ModelCall | None
    ) -> None:
        self.unread_messages: int | None = None  # where `body` is only the request's opening
        self._scope = now
        self._at = self._replied_at = time.time()
        self._chunks: list[bytes] = []
        self._is_waiting = False  # for the next chunk
        self._ending = streams.Ending()
        self._is_finished = False
        self._process = os.getpid()  # a forked child leaves this call to its parent
        if call:
            call.is_covered = True
        self._framework = call.framework if call else None
        if path.endswith(shapes.HOSTED_CLAUDE):
            named = path.rpartition("/model")[2].split("/")[1]
            body["model"] = named.removesuffix(":rawPredict").removesuffix(":streamRawPredict")
        endpoint = f"{request.url.scheme}://{request.url.netloc.decode()}{path}"
        agent = now.agent or (call.agent if call else None)
        self.outgoing = Outgoing(request, endpoint, api, body, agent, _account(request))

    def __enter__(self) -> None:
        self._token = is_sending.set(True)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self._end_with(error)
        try:  # noqa: SIM105 (each call passes here)
            is_sending.reset(self._token)
        except ValueError:  # a task that was dropped, and is closed in another's context
            pass

    def _end_with(self, error: BaseException) -> None:
        """A stream that the app gave up was answered, and is billed."""
        is_given_up = self._chunks and not isinstance(error, Exception)
        self.finish(
            None if is_given_up or isinstance(error, GeneratorExit) else type(error).__name__
        )

    # Reading closes the response before its last bytes, or its error, are passed on.
    def overhear(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        self._is_waiting = True
        try:
            for chunk in chunks:
                yield self._heard(chunk)
                self._is_waiting = True
        except BaseException as error:
            self._end_with(error)
            raise
        self.finish(is_whole=True)

    async def overhear_async(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        self._is_waiting = True
        try:
            async for chunk in chunks:
                yield self._heard(chunk)
                self._is_waiting = True
        except BaseException as error:
            self._end_with(error)
            raise
        self.finish(is_whole=True)

    def _heard(self, chunk: bytes) -> bytes:
        """The app may drop a stream at its last event, or exit there."""
        self._is_waiting = False
        if not self._is_finished:
            self._chunks.append(chunk)
            if self._ending.comes_with(chunk):
                self.finish(is_whole=True)
        return chunk

    def on_success(self) -> None:
        self._replied_at = time.time()
        self.outgoing.on_success()

    def on_close(self) -> None:
        if not self._is_waiting:
            self.finish()

    def finish_with(self, content: bytes) -> None:
        self._chunks.append(content)
        self.finish(is_whole=True)

    def finish(self, failure: str | None = None, *, is_whole: bool = False) -> None:
        if self._is_finished or self._process != os.getpid():
            return
        self._is_finished = True
        received, self._chunks, outgoing = b"".join(self._chunks), [], self.outgoing
        if not (recording.is_open() or outgoing.awaits_usage):
            return
        response = Response()
        with contextlib.suppress(Exception):
            response, failure = self._read_reply(received, failure, is_whole)
            outgoing.on_end(None if failure else response.usage, self._replied_at)
        describe, size = partial(self._describe, response, failure), len(outgoing.request.content)
        recording.record(
            describe, self._framework, self._scope, outgoing.rewrites, size + len(received)
        )

    def _read_reply(
        self, received: bytes, failure: str | None, is_whole: bool
    ) -> tuple[Response, str | None]:
        reply = None
        is_streamed = self.outgoing.body.get("stream") or self.outgoing.endpoint.endswith("-stream")
        with contextlib.suppress(*MISSHAPEN):
            reply = streams.assembled(received) if is_streamed else parsed(received)
        try:
            response = shapes.read_response(reply, needs_words=recording.keeps_text())
        except MISSHAPEN:
            response = shapes.read_response(others(reply or {}, ("choices", "content", "output")))
        if isinstance(reply, dict) and reply.get("error") and not response.message:
            failure = failure or "an error in place of a reply"
        elif is_whole and is_streamed and streams.broke_off(received, reply):
            failure = failure or "the stream broke off"
        return response, failure

    def _describe(self, response: Response, failure: str | None) -> LoggedCall:
        outgoing, outline = self.outgoing, None
        has_usage = response.usage.prompt and response.usage.completion
        if self.unread_messages is not None and (recording.keeps_text() or not has_usage):
            outgoing.body |= parsed(outgoing.request.content)
            self.unread_messages = None
        request = self._as_sent()
        if self.unread_messages is not None:
            said = sum(each.role != "system" for each in request.messages)
            outline = Outline(turns=said + self.unread_messages)
        outgoing.handling.seconds = round(self._replied_at - self._at, 6)
        return LoggedCall(
            request,
            response,
            as_name(outgoing.agent) or UNNAMED,
            at=self._at,
            endpoint=outgoing.endpoint,
            failure=failure,
            handling=outgoing.handling,
            outline=outline,
        )

    def _as_read(self, body: Body) -> Request:
        try:
            return self.outgoing.api.read_request(body)
        except MISSHAPEN:  # it is billed all the same
            return Request(model=as_name(body.get("model")))

    def _as_sent(self) -> Request:
        if not self.outgoing.rewrites:
            return self._as_read(self.outgoing.body)
        # Its messages are known, with any moved lines apart, as the audit prices them.
        rest = self._as_read(self.outgoing.body | {self.outgoing.api.messages_field: []})
        return replace(rest, messages=self.outgoing.rewrites[0].sent.messages)


def _account(request: Any) -> str | None:
    """Twenty-four bits of a digest: enough to tell keys apart, and far too few to find one."""
    for name, value in request.headers.raw:
        if name.lower() in _KEY_HEADERS and not value.startswith(b"AWS4-"):  # which signs each call
            return hashlib.sha256(value).hexdigest()[:6]
    return None
