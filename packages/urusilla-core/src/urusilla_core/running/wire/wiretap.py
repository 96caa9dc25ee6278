"""Stands between a provider SDK and the network, where no framework can hide or add a request."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import redaction
from urusilla_core.base.errors import ClientRefused, UrusillaError
from urusilla_core.running.journal.entries import Settled
from urusilla_core.running.journal.index import bill_of
from urusilla_core.running.wire import anthropic_sdk, failures, requests, responses
from urusilla_core.runtime import rollout

_CONNECT_TIMEOUT_S = 10
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


class _Abort(BaseException):
    """Not an Exception, so that no SDK or framework can catch it to retry, or log a key."""


@dataclass
class Watch:
    """One call. `admit` makes its reservation durable, or returns None to send nothing."""

    wanted: requests.Wanted
    admit: Callable[[requests.Seen], Awaitable[int | None]]
    record: Callable[[Settled], object]
    seen: requests.Seen | None = None
    settled: Settled | None = None
    retry_after: float | None = None
    error: UrusillaError | None = None


_current: ContextVar[Watch | None] = ContextVar("urusilla_watch", default=None)


def install(sdk: Any) -> None:
    http = getattr(sdk, "_client", None)
    if http is None or not hasattr(http, "aclose"):
        raise ClientRefused("its HTTP requests cannot be watched, so nothing could be enforced")
    if not isinstance(http.send, _Tap):
        http.send = _Tap(http.send)
        if anthropic_sdk.is_anthropic(sdk):
            anthropic_sdk.install(sdk, _wanted_now)


def _wanted_now() -> requests.Wanted | None:
    watch = _current.get()
    return watch.wanted if watch else None


def is_closed(sdk: Any) -> bool:
    return bool(sdk._client.is_closed)


async def watched(watch: Watch, send: Callable[[], Awaitable[str | None]]) -> str | None:
    """Run one agent call. Returns the reply that the agent kept, or None if it kept none."""
    token = _current.set(watch)
    kept, cause = None, "it answered without a request, as a cache does. Remove the cache"
    try:
        kept = await send()
    except _Abort:
        pass
    except Exception as error:
        # After a paid reply, a framework's own trouble with it changes nothing that we record.
        detail = redaction.mask_text(str(error))[0][:200]
        cause = f"it failed before sending: {type(error).__name__}: {detail}"
    finally:
        _current.reset(token)
    if watch.error:
        raise watch.error
    if watch.seen is None:
        raise ClientRefused(cause)
    return kept


class _Tap:
    def __init__(self, send: Callable[..., Awaitable[Any]]) -> None:
        self._send = send

    async def __call__(self, request: Any, **options: Any) -> Any:
        watch = _current.get()
        if watch is None:
            return await self._send(request, **options)
        if watch.seen:
            raise _Abort
        try:
            seen = requests.check(str(request.url), await request.aread(), watch.wanted)
            watch.seen = seen
            if (call := await watch.admit(seen)) is None:
                raise _Abort
            response, settled = await self._exchange(watch, call, seen, request, options)
            watch.record(settled)
        except UrusillaError as error:
            watch.error = error
            raise _Abort from None
        watch.settled = settled
        # Frameworks retry errors, loop on tool calls and crash on odd usage: they get none.
        is_plain = settled.outcome == "reply" and settled.status == 200 and not settled.tool_calls
        if not is_plain or bill_of(settled) is None:
            raise _Abort
        return response

    async def _exchange(
        self, watch: Watch, call: int, seen: requests.Seen, request: Any, options: dict[str, Any]
    ) -> tuple[Any, Settled]:
        secrets = [
            secret
            for name, value in request.headers.items()
            if _SECRET_HEADER.search(name) and len(secret := value.rpartition(" ")[2]) >= 4
        ]
        timeout = watch.wanted.model.timeout_s
        # Connecting gives up first, so that "never reached" is not mistaken for "maybe billed".
        request.extensions["timeout"] = {"connect": min(_CONNECT_TIMEOUT_S, timeout * 0.9)}
        options |= {"stream": False, "follow_redirects": False}
        started, response = time.monotonic(), None
        try:
            async with asyncio.timeout(timeout):
                with rollout.within(is_a_study=True):
                    response = await self._send(request, **options)
        except Exception as error:
            settled = responses.from_failure(call, error, secrets)
        else:
            settled = responses.from_response(
                call, seen.protocol, response.status_code, response.content, secrets
            )
            if settled.outcome != "reply":
                text = response.content[:4000].decode(errors="replace")
                watch.retry_after = failures.retry_after(response.headers, text)
        return response, replace(settled, latency_ms=round(1000 * (time.monotonic() - started)))
