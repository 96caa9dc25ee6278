"""Applies an app's policies to one HTTP request, and keeps the way back to the app's own."""

import time
from collections.abc import Iterable
from typing import Any

import msgspec

from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body, Request, Usage, shapes
from urusilla_core.chat.types import EFFORT, TIER
from urusilla_core.chat.wire import Api, others
from urusilla_core.runtime import watching
from urusilla_core.runtime.calls import Handling
from urusilla_core.runtime.policy.caching.planner import Plan
from urusilla_core.runtime.policy.caching.points import points_of
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.policy.transforms import Notes, has_signed_thinking
from urusilla_core.runtime.rollout import Rewrite
from urusilla_core.runtime.watching import EVERY_CHANGE, Refusals, watch

# With these, a provider shows that the model ran, and may bill the call.
_SIGNS_OF_A_REPLY = (b'"failed_generation"', b'"completion_tokens"', b'"output_tokens"')


class Outgoing:
    """`request` and `body` are what is to be sent."""

    def __init__(
        self,
        request: Any,
        endpoint: str,
        api: Api,
        body: Body,
        agent: str | None,
        account: str | None,
    ) -> None:
        self.request, self.body = self._own = request, body
        self.endpoint, self.api, self.agent = endpoint, api, agent
        self.rewrites: list[Rewrite] = []  # the latest first
        self.handling = Handling(account=account)
        self._changed: set[str] = set()  # keys of a policy. "text" stands for all that change that
        self._refusals: list[Refusals] = []
        self._refused_for: tuple[str, int] | None = None  # the suspect, and the status
        self._plan: Plan | None = None

    def apply(self, policies: Iterable[Policy]) -> None:
        for policy in policies:
            try:
                self._apply(policy)
            except Exception as error:
                policy.warn_of(error)

    def _apply(self, whole: Policy) -> None:
        refusals = watch.refusals(
            whole.digest, self.endpoint, self.agent, self._own[1].get("model")
        )
        self._refusals.append(refusals)
        notes = Notes(leaves_marks_to_a_planner=True)
        if given_up := refusals.given_up():
            self.handling.refused = "given up"
        try:
            read = self.api.read_request(self.body)
            self.agent = whole.caller(read, self.agent)
            policy = whole.without(_keys_to_skip(given_up, read))
            unmarked = policy.rewrite(read, notes, self.agent)
            watch.note_a_call(whole, self.agent, notes)
            sent = self._with_marks(unmarked, notes)
            changed = self.body if sent == read else self.api.write_back(self.body, read, sent)
        except Exception as error:
            self._drop_the_plan()
            if not given_up:
                self._send_instead(whole.after_a_fault(error, self.body, self.agent), {"model"})
            return
        self._send_instead(
            changed, _keys_changed(read, unmarked) | ({"cache"} if sent != unmarked else set())
        )
        if sent != read:
            self.rewrites.insert(0, Rewrite(policy, read, sent))
        if notes.cache:
            self.handling.in_use["cache"] = notes.cache
        if TIER in self._changed:
            self.handling.in_use[TIER] = "flex"

    def _with_marks(self, request: Request, notes: Notes) -> Request:
        if not notes.cache or self._plan:
            return request
        cache = self.endpoint, self.handling.account
        points = points_of(request, cache, ends_in_moved_lines=notes.moved is not None)
        self._plan = watch.planner.plan(
            request, points, notes.cache, time.time(), self.endpoint, self.agent
        )
        return self._plan.applied_to(request)

    def _send_instead(self, body: Body, keys: set[str]) -> None:
        if body is self.body:
            return
        request, is_hosted = self.request, self.endpoint.endswith(shapes.HOSTED_CLAUDE)
        is_named_in_url = is_hosted or "/deployments/" in self.endpoint
        if request.headers.get("authorization", "").startswith("AWS4-"):
            self._drop_the_plan()
            raise InputError("AWS has signed its bytes")
        if is_named_in_url and body.get("model") != self.body.get("model"):
            self._drop_the_plan()
            raise InputError("its URL names the model, so `model` cannot change it")
        content = msgspec.json.encode(others(body, ("model",)) if is_hosted else body)
        headers = request.headers.copy()
        headers["Content-Length"] = str(len(content))
        self.request = type(request)(
            request.method,
            request.url,
            headers=headers,
            content=content,
            extensions=request.extensions,
        )
        self.body = body
        self._changed |= keys

    def may_be_refused_with(self, status: int) -> bool:
        return bool(self._changed) and watching.is_a_refusal(status, self._changed)

    def falls_back(self, status: int, error: bytes) -> bool:
        """After a refusal that was not billed, the app's own request is the one to send."""
        if any(sign in error for sign in _SIGNS_OF_A_REPLY):
            return False
        suspect = watching.suspect_of(status, error.decode(errors="replace"), self._changed)
        self._refused_for = EVERY_CHANGE if suspect == "text" else suspect, status
        self._drop_the_plan()
        self.request, self.body = self._own
        self.rewrites, self._changed, self.handling.in_use = [], set(), {}
        return True

    def on_success(self) -> None:
        """Only now is it known that a refusal was the change's fault."""
        if self._refused_for:
            self.handling.refused = f"HTTP {self._refused_for[1]}"
            for each in self._refusals:
                each.add(*self._refused_for, self.body.get("model"))

    @property
    def awaits_usage(self) -> bool:
        return self._plan is not None

    def on_end(self, usage: Usage | None, replied_at: float) -> None:
        """None if the call failed."""
        if self._plan and usage:
            prompt = None if usage.cached is None and usage.cache_written is None else usage.prompt
            # A gateway may report the reads alone. All else up to the last mark was then written.
            written = usage.cache_written
            if written is None and prompt and self._plan.marked:
                marked = max(self._plan.points[at].size for at in self._plan.marked)
                written = max(
                    round(prompt * marked / self._plan.points[-1].size) - (usage.cached or 0), 0
                )
            watch.planner.answered(self._plan, replied_at, prompt, usage.cached or 0, written or 0)
        self._drop_the_plan()

    def _drop_the_plan(self) -> None:
        if self._plan:
            watch.planner.abandoned(self._plan)
        self._plan = None


def _keys_to_skip(given_up: frozenset[str], request: Request) -> frozenset[str]:
    """A conversation whose thinking was signed under a change cannot go on without that change."""
    if not given_up:
        return given_up
    keys = frozenset(Policy.KEYS) if EVERY_CHANGE in given_up else given_up
    return keys & {"cache", TIER} if has_signed_thinking(request) else keys


def _keys_changed(read: Request, sent: Request) -> set[str]:
    differences = {
        "model": read.model != sent.model,
        EFFORT: read.settings.get(EFFORT) != sent.settings.get(EFFORT),
        TIER: read.settings.get(TIER) != sent.settings.get(TIER),
        "text": (read.messages, read.tools) != (sent.messages, sent.tools),
    }
    return {key for key, differs in differences.items() if differs}
