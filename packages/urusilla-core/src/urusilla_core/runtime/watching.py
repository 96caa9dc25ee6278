"""What this process has seen of its policies: changes that were refused, and unused keys."""

import atexit
import logging
import time
from dataclasses import dataclass, field

from urusilla_core.base import canonical
from urusilla_core.base.memo import Recent
from urusilla_core.runtime.policy.caching.planner import Planner
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.policy.transforms import Notes

EVERY_CHANGE = "every change"
# By the words with which a provider's error points to it.
_SUSPECTS = {
    "cache": ("cache_control", "cachepoint", "caching"),
    "service_tier": ("service_tier", "service tier", "flex"),
    "reasoning_effort": ("effort",),
}
_MOST_OF_ONE, _MOST_IN_ALL = 3, 6  # refusals, before a change is given up
_FLEX_PAUSE_S = 600  # it may have room again by then
_MOST_REMEMBERED = 1000

_logger = logging.getLogger("urusilla_core")


def is_a_refusal(status: int, changed: set[str]) -> bool:
    """Whether a change to these keys can have caused this status, which is never billed."""
    if status == 429:  # a rate limit would meet the app's own request too
        return bool(changed & {"model", "service_tier"})
    return 400 <= status < 500 and status != 408 and (status != 401 or "model" in changed)


def suspect_of(status: int, error: str, changed: set[str]) -> str:
    if status == 429 and "service_tier" in changed:
        return "service_tier"
    named = (k for k, words in _SUSPECTS.items() if any(w in error.lower() for w in words))
    if key := next((each for each in named if each in changed), None):
        return key
    return next(iter(changed)) if len(changed) == 1 else EVERY_CHANGE


@dataclass
class Refusals:
    """Of one policy's changes, for one agent and model. The app's own request was answered."""

    found: list[tuple[str, float]] = field(default_factory=list)  # the suspect, and when
    has_warned: bool = False

    def add(self, suspect: str, status: int, model: str | None) -> None:
        self.found = [*self._standing(), (suspect, time.monotonic())]
        if not self.has_warned:
            self.has_warned = True
            what = "the policy's changes" if suspect == EVERY_CHANGE else f"`{suspect}`"
            _logger.warning(
                "The provider refused %s in a call to %s (HTTP %s), so the app's own request was "
                "sent instead. After %s such refusals, that change is no longer made.",
                *(what, canonical.one_line(str(model)), status, _MOST_OF_ONE),
            )

    def _standing(self) -> list[tuple[str, float]]:
        since = time.monotonic() - _FLEX_PAUSE_S
        return [(key, at) for key, at in self.found if key != "service_tier" or at > since]

    def given_up(self) -> frozenset[str]:
        suspects = [key for key, _ in self._standing()] if self.found else []
        if len(suspects) >= _MOST_IN_ALL:
            return frozenset([EVERY_CHANGE])
        return frozenset(key for key in suspects if suspects.count(key) >= _MOST_OF_ONE)


@dataclass
class _Use:
    policy: Policy
    agents: set[str | None] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)


class _Watch:
    """A provider's cache and its refusals belong to no one block or client, so nor does this."""

    def __init__(self) -> None:
        self.forget()
        atexit.register(self.warn_of_unused_keys)

    def forget(self) -> None:
        self.planner = Planner()
        self._refusals: Recent[object, Refusals] = Recent(_MOST_REMEMBERED)
        self._uses: dict[str, _Use] = {}

    def refusals(self, *source: object) -> Refusals:
        return self._refusals.get(source) or self._refusals.set(source, Refusals())

    def note_a_call(self, policy: Policy, agent: str | None, notes: Notes) -> None:
        if policy.digest in self._uses or len(self._uses) < _MOST_REMEMBERED:
            use = self._uses.get(policy.digest) or self._uses.setdefault(
                policy.digest, _Use(policy)
            )
            use.dropped |= notes.dropped
            if agent in policy.settings.agents or len(use.agents) < 20:
                use.agents.add(agent)

    def warn_of_unused_keys(self) -> None:
        for use in tuple(self._uses.values()):
            settings = use.policy.settings
            callers = ", ".join(sorted(filter(None, use.agents))) or "none that has a name"
            for name in sorted(settings.agents.keys() - use.agents):
                _logger.warning(
                    "The policy's [agents.%s] matched no call of this process. It had: %s.",
                    *map(canonical.one_line, (name, callers)),
                )
            applied = list(map(settings.for_agent, use.agents))
            names = {name for each in applied for name in each.drop}
            names |= {n for each in applied for rule in each.tools.values() for n in rule.drop}
            for name in sorted(names - use.dropped):
                _logger.warning(
                    "The policy's `drop` of %r matched no field in any call of this process.", name
                )


watch = _Watch()
