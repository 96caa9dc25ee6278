"""The one hook: it wraps `send` on the HTTP clients that providers' SDKs use, and rewrites and
records each model request there. All other traffic passes untouched, and so does a request after
any fault of ours.
"""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from urusilla_core.chat import shapes
from urusilla_core.runtime import recording
from urusilla_core.runtime.bodies import opening_of, parsed
from urusilla_core.runtime.exchange import Exchange, is_sending
from urusilla_core.runtime.patching import patches
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.recording import Recording
from urusilla_core.runtime.rollout import (
    AppliedPolicy,
    ModelCall,
    Scope,
    current,
    scope,
    within,
)

_in_use: list[AppliedPolicy] = []
_streams: WeakKeyDictionary[Any, Exchange] = WeakKeyDictionary()  # by the response
# Each tells whether its framework is making this call, outside the methods that it wraps.
call_finders: list[Callable[[], ModelCall | None]] = []


def record(path: str | Path, *, text: bool = True) -> contextlib.AbstractContextManager[Recording]:
    """Inside this block, every model call of the process is added to the file at `path`.

    With `text=False`, none of the words of a request or a reply is kept.
    """
    return recording_of(None, path, text=text)


@contextlib.contextmanager
def recording_of(framework: str | None, path: str | Path, *, text: bool) -> Iterator[Recording]:
    """It leaves out calls that another framework makes."""
    with patches.held(), recording.opened(Path(path), framework, text=text) as opened:
        try:
            yield opened
        finally:
            if recording.is_the_last(opened):
                for exchange in list(_streams.values()):  # which the app still holds, half read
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
            with exchange:
                outgoing = exchange.outgoing
                response = send(self, outgoing.request, **options)
                status = response.status_code
                if outgoing.may_be_refused_with(status) and outgoing.falls_back(
                    status, response.read()
                ):
                    response = send(self, outgoing.request, **options)
                return _watched(exchange, response)

        return hooked_send

    def hooked_async(send: Any) -> Any:
        async def hooked_send(self: Any, request: Any, **options: Any) -> Any:
            if not (exchange := _begin(request)):
                return await send(self, request, **options)
            with exchange:
                outgoing = exchange.outgoing
                response = await send(self, outgoing.request, **options)
                status = response.status_code
                if outgoing.may_be_refused_with(status) and outgoing.falls_back(
                    status, await response.aread()
                ):
                    response = await send(self, outgoing.request, **options)
                return _watched(exchange, response)

        return hooked_send

    patches.wrap(library.Client, "send", hooked)
    patches.wrap(library.AsyncClient, "send", hooked_async)
    # On the class, so that the app keeps the very response that it would have had.
    patches.wrap(library.Response, "iter_bytes", partial(_overheard, Exchange.overhear))
    patches.wrap(library.Response, "aiter_bytes", partial(_overheard, Exchange.overhear_async))
    patches.wrap(library.Response, "close", _closing)
    patches.wrap(library.Response, "aclose", _closing_async)


def _watched(exchange: Exchange, response: Any) -> Any:
    with contextlib.suppress(Exception):
        if not response.is_success:
            exchange.finish(f"HTTP {response.status_code}")
            return response
        exchange.on_success()
        if response.is_closed:
            exchange.finish_with(response.content)
        else:
            _streams[response] = exchange
            weakref.finalize(response, exchange.finish)
    return response


def _overheard(overhear: Callable[[Exchange, Any], Any], read: Any) -> Any:
    def chunks(response: Any, *arguments: Any, **options: Any) -> Any:
        exchange, unheard = _streams.get(response), read(response, *arguments, **options)
        return overhear(exchange, unheard) if exchange else unheard

    return chunks


def _closing(close: Any) -> Any:
    def closing(response: Any) -> Any:
        if exchange := _streams.get(response):
            exchange.on_close()
        return close(response)

    return closing


def _closing_async(close: Any) -> Any:
    start_closing = _closing(close)

    async def closing(response: Any) -> Any:
        return await start_closing(response)

    return closing


patches.register("httpx", _wrap_clients)
patches.register("httpx2", _wrap_clients)


def _begin(request: Any) -> Exchange | None:
    with contextlib.suppress(Exception):
        now = current()
        is_wanted = (_in_use or now.wrapped or recording.is_open()) and request.method == "POST"
        if is_wanted and not is_sending.get() and (path := request.url.path).endswith(shapes.PATHS):
            is_read_whole = _in_use or now.wrapped or recording.keeps_text()
            content = request.content
            body, unread = (parsed(content), None) if is_read_whole else opening_of(content)
            if api := shapes.dialect_at(path, body):
                call = now.call or next(filter(None, (find() for find in call_finders)), None)
                exchange = Exchange(request, path, api, body, now, call)
                exchange.outgoing.apply(_policies(now))
                exchange.unread_messages = unread
                return exchange
    return None


def _policies(now: Scope) -> Iterator[Policy]:
    # A thread that the block did not start has no scope, and takes the latest policy.
    used = [now.used] if now.used in _in_use else _in_use[-1:]
    done_above = [each.policy for each in now.rewrites]
    for applied in filter(None, (*now.wrapped, *used)):
        if not now.is_a_study and (policy := applied.policy_now()):
            yield policy.left_to_the_wire if policy in done_above else policy
