"""One model request of an app, from before it leaves until its reply has been read."""

import contextlib
import os
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body, Request, shapes, streams
from urusilla_core.chat.wire import MISSHAPEN, Api, others
from urusilla_core.runtime import recording
from urusilla_core.runtime.bodies import parsed
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, Outline, as_name
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.rollout import ModelCall, Rewrite, Scope

# Another package may have kept a wrapper of ours, which then lies under the one that is sending.
is_sending: ContextVar[bool] = ContextVar("urusilla_is_sending", default=False)


class Exchange:
    """As a block, it spans the sending of the request."""

    def __init__(
        self,
        request: Any,
        path: str,
        api: Api,
        body: Body,
        now: Scope,
        call: ModelCall | None,
        policies: Iterable[Policy],
    ) -> None:
        self.to_send = request
        self.unread_messages: int | None = None  # where `body` is only the request's opening
        self._scope = now
        self._at = time.time()
        self._url, self._path = request.url, path
        self._chunks: list[bytes] = []
        self._is_waiting = False  # for the next chunk
        self._ending = streams.Ending()
        self._is_finished = False
        self._process = os.getpid()  # a forked child leaves this call to its parent
        if call:
            call.is_covered = True
        self._framework = call.framework if call else None
        self._agent = now.agent or (call.agent if call else None)
        self._api = api
        self._body = body  # as it is to be sent
        if self._path.endswith(shapes.HOSTED_CLAUDE):
            named = self._path.rpartition("/model")[2].split("/")[1]
            body["model"] = named.removesuffix(":rawPredict").removesuffix(":streamRawPredict")
        self._rewrites: list[Rewrite] = []
        for policy in policies:
            try:
                self._rewrite(policy)
            except Exception as error:
                policy.warn_of(error)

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
        request, is_hosted = self.to_send, self._path.endswith(shapes.HOSTED_CLAUDE)
        if request.headers.get("authorization", "").startswith("AWS4-"):
            raise InputError("AWS has signed its bytes")
        is_named_in_url = is_hosted or "/deployments/" in self._path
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
        if recording.is_open():
            size = len(self.to_send.content) + sum(map(len, self._chunks))
            describe = partial(self._describe, failure, is_whole)
            recording.record(describe, self._framework, self._scope, self._rewrites, size)
        self._chunks = []

    def _as_read(self, body: Body) -> Request:
        try:
            return self._api.read_request(body)
        except MISSHAPEN:  # it is billed all the same
            return Request(model=as_name(body.get("model")))

    def _as_sent(self) -> Request:
        if not self._rewrites:
            return self._as_read(self._body)
        # Its messages are known, with any moved lines apart, as the audit prices them.
        rest = self._as_read(self._body | {self._api.messages_field: []})
        return replace(rest, messages=self._rewrites[0].sent.messages)

    def _describe(self, failure: str | None, is_whole: bool) -> LoggedCall:
        received, reply = b"".join(self._chunks), None
        is_streamed = self._body.get("stream") or self._path.endswith("-stream")
        with contextlib.suppress(*MISSHAPEN):
            reply = streams.assembled(received) if is_streamed else parsed(received)
        try:
            response = shapes.read_response(reply)
        except MISSHAPEN:
            response = shapes.read_response(others(reply or {}, ("choices", "content", "output")))
        if isinstance(reply, dict) and reply.get("error") and not response.message:
            failure = failure or "an error in place of a reply"
        elif is_whole and is_streamed and streams.broke_off(received, reply):
            failure = failure or "the stream broke off"
        url, outline = self._url, None
        has_usage = response.usage.prompt and response.usage.completion
        if self.unread_messages is not None and (recording.keeps_text() or not has_usage):
            self._body, self.unread_messages = self._body | parsed(self.to_send.content), None
        request = self._as_sent()
        if self.unread_messages is not None:
            said = sum(each.role != "system" for each in request.messages)
            outline = Outline(turns=said + self.unread_messages)
        return LoggedCall(
            request,
            response,
            as_name(self._agent) or UNNAMED,
            at=self._at,
            endpoint=f"{url.scheme}://{url.netloc.decode()}{self._path}",
            failure=failure,
            outline=outline,
        )
