"""What the app's cache would do with each arm's form of a logged call.

`init --from` stores the audit's figures with each task. An arm that is added or edited later has
none, and keeps the baseline's as far as its request is still the same.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, takewhile

from msgspec.structs import replace

from urusilla_core.base import canonical, tokens
from urusilla_core.chat import Message, Request
from urusilla_core.chat.caching import CacheRule
from urusilla_core.chat.types import definitions_text
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.tasks.task import CacheUse, Task

Rewrite = Callable[[Request], Request]
_SLACK = 0.02  # of a request, by which word pieces may differ from a provider's tokens


def cache_key(arm: PolicySettings) -> str:
    """Of its settings and not its name, so that an edited arm does not get the old figures."""
    data = {
        key: value for key, value in arm.as_data().items() if (key, value) != ("format", "as-is")
    }
    return canonical.short(canonical.digest(data))[:8]


_UNCHANGED = cache_key(PolicySettings())


class CacheUses:
    def __init__(self) -> None:
        # By word pieces: a plan must be the same with and without a tokenizer.
        self._pieces = tokens.remembering(tokens.pieces, {})

    def of(
        self,
        task: Task,
        name: str,
        arm: PolicySettings,
        calls: tuple[Request, Request],
        rewrite: Rewrite,
        rule: CacheRule,
    ) -> CacheUse | None:
        """`calls` are the logged request and the arm's. None where no cache has a part in it."""
        logged, sent = calls
        if task.cache and (key := cache_key(arm)) in (*task.cache_under, _UNCHANGED):
            return task.cache_under.get(key, task.cache)
        ends, held = self._ends(sent), task.sent_before_in.get(name)
        if not rule.kept(ends[-1]):  # a request that is too short is not written either
            return None
        if task.cache:
            return self._carried_over(task.cache, logged, sent, rewrite, rule)
        if held is None and task.sent_before is not None:
            held = _still_shared(logged, sent, task.sent_before, rewrite)
        if held is None:
            return None
        read = rule.kept(ends[min(held, len(ends) - 1)]) / max(ends[-1], 1)
        return CacheUse(read, 1 - read)

    def _carried_over(
        self, use: CacheUse, logged: Request, sent: Request, rewrite: Rewrite, rule: CacheRule
    ) -> CacheUse:
        was, now = self._ends(logged), self._ends(sent)
        read = use.read * was[-1]
        whole = sum(end <= read + _SLACK * was[-1] for end in was[1:])  # messages that were read
        shared = _still_shared(logged, sent, whole, rewrite)
        if not whole:
            part = read / max(was[1], 1) * now[1]
        else:
            part = now[shared] + (max(read - was[whole], 0) if shared == whole else 0)
        part = min(rule.kept(part) / max(now[-1], 1), 1)
        return CacheUse(part, max(use.read + use.written - part, 0), use.is_for_an_hour)

    def _ends(self, request: Request) -> Sequence[int]:
        """Of its definitions, and of each message."""
        sizes = (
            self._pieces(each.text) + sum(self._pieces(c.arguments) for c in each.tool_calls)
            for each in request.messages
        )
        return list(accumulate(sizes, initial=self._pieces(definitions_text(request.tools))))


def _still_shared(logged: Request, sent: Request, held: int, rewrite: Rewrite) -> int:
    """How many of the messages that an earlier call had sent begin this one, once both changed."""
    if not (shared := logged.messages[:held]):
        return 0
    if all(each.role == "system" for each in shared):
        shared += (Message("user"),)  # alone, a system message would be taken for a prompt
    pairs = zip(rewrite(replace(logged, messages=shared)).messages, sent.messages, strict=False)
    return len(list(takewhile(lambda pair: pair[0].plain() == pair[1].plain(), pairs)))
