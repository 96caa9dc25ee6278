"""Our counts beside the provider's, and what in a log should make a reader doubt the audit."""

from collections import Counter
from collections.abc import Iterator

from urusilla_core.base import canonical
from urusilla_core.chat.profiles import model_family
from urusilla_core.traffic.audit.misses import Misses
from urusilla_core.traffic.audit.result import Audit, Cache, Gap, Reported
from urusilla_core.traffic.counting import tokens_before
from urusilla_core.traffic.priced import PricedCall, Tally, percent
from urusilla_core.traffic.readers import refusals_note

_TEMPLATE_TOKENS = 3  # that a chat template adds to each message
_WIDEST_GAP, _MOST_GAPS_NAMED = 0.25, 5


class Checks:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.gaps: Counter[Gap] = Counter()
        # By agent, the input tokens of the calls that the provider counted.
        self._ours: Counter[str] = Counter()
        self._theirs: Counter[str] = Counter()

    def add(self, priced: PricedCall) -> None:
        call, counts, ends = priced.call, self.counts, priced.layout.ends
        usage, prompt = call.response.usage, round(priced.bill.prompt)
        cacheable = round(priced.rule.read(tokens_before(priced.reach.recent, ends)))
        counts["repeated"] += round(tokens_before(priced.reach.repeated, ends))
        counts["cacheable"] += cacheable
        counts["undefined"] += bool(call.response.tool_calls and not call.request.tools)
        counts["untimed"] += not call.at
        counts["refused"] += bool(call.handling.refused)
        self.gaps.update(_gaps_in(priced))
        if not usage.prompt:
            return
        if usage.completion:
            counts.update(reported=1, prompt=usage.prompt, completion=usage.completion)
        if usage.cached is not None:
            counts.update(cached=usage.cached, prompt_with_cached=prompt)
        if not (priced.layout.has_media or call.outline):
            ours = ends[-1] + _TEMPLATE_TOKENS * (len(call.request.messages) + 1)
            self._theirs[call.agent] += prompt
            self._ours[call.agent] += ours
            # Where they are most of the prompt, the rest is too small to blur their count.
            if 2 * ends[0] > ours:
                counts.update(definitions=max(prompt - ours + ends[0], 0), our_definitions=ends[0])

    def reported(self) -> Reported:
        names = ("prompt", "completion", "cached")
        return Reported(self.counts["reported"], *map(self.counts.get, names))

    def cache(self, misses: Misses, logged: Tally, *, is_priced: bool) -> Cache:
        counts = self.counts
        cacheable, is_reported = percent(counts["cacheable"], logged.tokens), "cached" in counts
        theirs = percent(counts["cached"], counts["prompt_with_cached"])
        causes = sorted(misses.lost.items(), key=lambda each: -each[1])
        return Cache(
            repeat_percent=percent(counts["repeated"], logged.tokens),
            cacheable_percent=cacheable,
            reported_percent=theirs if is_reported else None,
            breaks=misses.breaks(logged, is_priced=is_priced),
            lost=round(sum(misses.lost.values()), 6) if is_priced else None,
            lost_by_cause={cause: round(cost, 6) for cause, cost in causes},
            calls_without_times=counts["untimed"],
        )

    def warnings(self, audit: Audit) -> Iterator[str]:
        if undefined := audit.calls_lacking_definitions:
            yield (
                f"{undefined:,} call(s) were answered by a tool call, and the log lacks their tool "
                "definitions, so the input is undercounted. Give the definitions with --tools FILE."
            )
        if audit.tokenizer:
            yield from list(self._gaps())[:_MOST_GAPS_NAMED]
        if refused := self.counts["refused"]:
            yield refusals_note(refused)
        if audit.prices and len(names := dict.fromkeys(map(model_family, audit.models))) > 1:
            yield (
                f"This log has calls to {len(names):,} models "
                f"({canonical.clip(', '.join(names), 200)}), and one --price is applied to them. "
                "Leave it out for list prices, or give each its own: --price MODEL:input=…"
            )

    def _gaps(self) -> Iterator[str]:
        theirs, ours = self.counts["definitions"], self.counts["our_definitions"]
        if abs(theirs - ours) > _WIDEST_GAP * ours:
            yield (
                f"The provider's counts leave about {theirs:,} tokens for tool definitions where "
                f"we count {ours:,}, so what shorter ones would save is uncertain."
            )
        for name, theirs in self._theirs.items():
            if abs(theirs - (ours := self._ours[name])) > _WIDEST_GAP * theirs:
                cause = (
                    "The log lacks something, such as tool definitions or a system prompt."
                    if theirs > ours
                    else "The provider's count may leave out cached tokens, or it cut the prompts."
                )
                yield (
                    f"For {name}, the provider counted {theirs:,} input tokens, and the log holds "
                    f"about {ours:,}. {cause}"
                )


def _gaps_in(priced: PricedCall) -> Iterator[Gap]:
    call = priced.call
    if not priced.price:
        yield "no-price"
    if not priced.fees.is_whole:
        yield "fee"
    if call.response.usage.cost and priced.price and priced.price.priced_by == "log":
        return
    if not priced.has_output:
        yield "no-output"
    if not call.response.usage.prompt:  # so the input is our count of what the log holds
        if priced.layout.has_media:
            yield "media"
        if not call.request.tools and (call.response.tool_calls or priced.layout.results):
            yield "definitions"
