"""Where a log's money goes, and what each change could save. Offline, in one pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from urusilla_core.chat.billing import Bill, Prices
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.traffic.audit import warnings
from urusilla_core.traffic.audit.breaks import Breaks
from urusilla_core.traffic.audit.candidates import Candidates, cost_percent
from urusilla_core.traffic.audit.formats import FORMATS, FormatSavings
from urusilla_core.traffic.audit.result import (
    AUDIT_FORMAT,
    AgentAudit,
    Applied,
    Audit,
    Cache,
    FormatSaving,
    Reported,
    ToolAudit,
    percent,
)
from urusilla_core.traffic.audit.totals import ToolUse, Totals, split_by_part
from urusilla_core.traffic.conversations import Conversations
from urusilla_core.traffic.counting import Meter, tokens_before
from urusilla_core.traffic.priced import PricedCall, Stream, Tally, priced_calls
from urusilla_core.traffic.readers import Logs

_MOST_AGENTS, _OTHER_AGENTS = 1000, "(all others)"
_HEAVIEST_FIELDS = 8
_TEMPLATE_TOKENS = 3  # that a chat template adds to each message
_WORTH_CACHING_PERCENT = 20


class Auditor:
    def __init__(
        self, meter: Meter, prices: Prices | None = None, policies: dict[str, Policy] | None = None
    ) -> None:
        self._meter = meter
        self._prices = prices
        self._policies = policies or {}
        self._all = Totals()
        self._agents: dict[str, Totals] = defaultdict(Totals)
        self._agent_of_call: list[Totals] = []
        self._conversations = Conversations()
        self._breaks = Breaks()
        self._formats = FormatSavings(meter)
        self._candidates = Candidates(meter, self._policies)
        self._tools = ToolUse()
        self._before_policy = Stream(meter)
        self._saved_by_policy = Tally()
        self._saved_by_a_cache = Tally()
        self._uncached_cost = 0.0
        self._applied_names: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._models: Counter[str] = Counter()

    def add(self, priced: PricedCall) -> None:
        call = priced.call
        if call.agent not in self._agents and len(self._agents) >= _MOST_AGENTS:
            call.agent = _OTHER_AGENTS
        if call.model_family and len(self._models) < _MOST_AGENTS:
            self._models[call.model_family] += 1
        own, parts = self._agents[call.agent], split_by_part(priced)
        saved = self._formats.on_call(priced.layout)
        self._all.add(priced, parts, saved)
        own.add(priced, parts, saved)
        self._agent_of_call.append(own)
        self._conversations.add(call)
        self._breaks.add(priced)
        self._candidates.add(priced, self._formats.shortest)
        self._tools.add(priced)
        self._add_counts(priced, own)
        self._add_original(priced)

    def _add_counts(self, priced: PricedCall, own: Totals) -> None:
        call, counts, ends = priced.call, self._counts, priced.layout.ends
        usage, messages = call.response.usage, call.request.messages
        cacheable = round(priced.by_our_count().cached or 0)
        counts["repeated"] += round(tokens_before(priced.reach.repeated, ends))
        counts["cacheable"] += cacheable
        counts["undefined"] += bool(call.response.tool_calls and not call.request.tools)
        uncached = priced.tally(Bill(priced.bill.prompt, 0))
        self._uncached_cost += uncached.cost
        self._saved_by_a_cache.add(uncached.minus(priced.tally(priced.by_the_rule())))
        if not usage.prompt:
            return
        if usage.completion:
            counts.update(reported=1, prompt=usage.prompt, completion=usage.completion)
        if usage.cached is not None:
            counts.update(cached=usage.cached, prompt_with_cached=round(priced.bill.prompt))
            counts.update(our_cached=cacheable, our_prompt_with_cached=ends[-1])
        if not priced.layout.has_media:
            own.theirs += round(priced.bill.prompt)
            own.ours += ends[-1] + _TEMPLATE_TOKENS * (len(messages) + 1)

    def _add_original(self, priced: PricedCall) -> None:
        """Keeps the bill that the app would have had without the policy that it applies."""
        call = priced.call
        if call.original:
            self._counts["applied"] += 1
            self._applied_names.update(call.rewritten.values() or ["a policy"])
        if call.may_be_rewritten:
            before = self._before_policy.input_of(priced, call.original or call.request)
            self._saved_by_policy.add(before.minus(priced.input))

    def result(self, logs: Logs) -> Audit:
        totals, counts, is_priced = self._all, self._counts, self._prices is not None
        tools = self._tools.audits(is_priced=is_priced)
        cache, formats = self._cache_audit(), self._savings(totals)
        has_replies = any(each.calls > each.without_reply for each in logs.sources.values())
        # Where some replies are lacking, a tool that has results in the history was still called.
        unused = {
            name: self._tools.definitions[name]
            for name, each in sorted(tools.items())
            if has_replies and not (each.calls or each.result_tokens)
        }
        interval = formats["shortest"].input_saving_interval
        doubt = interval and (interval[1] - interval[0]) / 2
        policies = self._candidates.result(totals.input, unused, doubt, is_priced=is_priced)
        if not has_replies:
            tools = {name: replace(each, calls=None) for name, each in tools.items()}
            policies = {
                name: replace(each, calls_losing_a_value=None) for name, each in policies.items()
            }
        conversations, fields = self._conversations.count(), self._formats.fields()
        return Audit(
            format=AUDIT_FORMAT,
            calls=totals.calls,
            conversations=conversations,
            tokenizer=self._meter.tokenizer,
            input_tokens=totals.input_tokens,
            tokens=totals.tokens(),
            payload_tokens=totals.payload_tokens,
            calls_with_payloads=totals.calls_with_payloads,
            calls_sampled=self._formats.calls_measured,
            reported=Reported(
                counts["reported"], *map(counts.get, ("prompt", "completion", "cached"))
            ),
            prices=self._prices,
            cost=totals.cost(conversations) if is_priced else None,
            input_cost_percent={
                part: percent(share, 1) for part, share in totals.input_shares().items()
            },
            agents=self._agent_audits(),
            tools=tools,
            never_called=list(unused),
            cache=cache,
            policies=policies,
            formats=formats,
            heaviest_fields={
                name: percent(count, fields.total())
                for name, count in fields.most_common(_HEAVIEST_FIELDS)
            },
            applied=self._applied(),
            sources=logs.sources,
            skipped=logs.skipped_lines(),
            warnings=[*logs.warnings(), *self._warnings(cache, tools)],
        )

    def _savings(self, totals: Totals) -> dict[str, FormatSaving]:
        """Largest first."""
        savings, whole = {}, max(totals.input_tokens, 1)
        for name, saved in sorted(
            zip(FORMATS, totals.saved, strict=True), key=lambda e: -round(e[1])
        ):
            carried = self._formats.carried_share(name)
            savings[name] = FormatSaving(
                percent(saved, whole),
                round(saved),
                None if carried is None else percent(carried, 1),
                self._formats.interval(name, saved, whole),
            )
        return savings

    def _agent_audits(self) -> dict[str, AgentAudit]:
        taking_part = set(
            zip(map(id, self._agent_of_call), self._conversations.numbers(), strict=True)
        )
        conversations, audits = Counter(agent for agent, _ in taking_part), {}
        for name, own in sorted(
            self._agents.items(), key=lambda each: -sum(each[1].tokens().values())
        ):
            saved = max(map(round, own.saved))
            audits[name] = AgentAudit(
                own.calls,
                own.input_tokens,
                own.tokens(),
                own.payload_tokens,
                FORMATS[list(map(round, own.saved)).index(saved)] if saved > 0 else None,
                percent(max(saved, 0), own.input_tokens),
                conversations[id(own)],
                own.cost(conversations[id(own)]) if self._prices else None,
            )
        return audits

    def _cache_audit(self) -> Cache:
        counts, logged, saved = self._counts, self._all.input, self._saved_by_a_cache
        cacheable, is_reported = percent(counts["cacheable"], logged.tokens), "cached" in counts
        is_unused = (
            counts["reported"] and not counts["cached"] and cacheable >= _WORTH_CACHING_PERCENT
        )
        has_cache_price = bool(self._prices and self._prices.cached_input is not None)
        uncached = Tally(logged.tokens, 0, self._uncached_cost if has_cache_price else 0)
        return Cache(
            repeat_percent=percent(counts["repeated"], logged.tokens),
            cacheable_percent=cacheable,
            reported_percent=percent(counts["cached"], counts["prompt_with_cached"])
            if is_reported
            else None,
            cacheable_percent_where_reported=percent(
                counts["our_cached"], counts["our_prompt_with_cached"]
            )
            if is_reported
            else None,
            unused_saving_percent=cost_percent(saved, uncached) if is_unused else None,
            unused_saving=round(saved.cost, 6) if is_unused and has_cache_price else None,
            breaks=self._breaks.found(logged, is_priced=self._prices is not None),
        )

    def _applied(self) -> Applied | None:
        if not self._counts["applied"]:
            return None
        saved, before = self._saved_by_policy, Tally()
        before.add(self._all.input)
        before.add(saved)
        return Applied(
            formats=sorted(self._applied_names),
            calls=self._counts["applied"],
            input_tokens_saved=round(saved.tokens),
            input_saving_percent=percent(saved.tokens, before.tokens),
            input_cost_saving_percent=cost_percent(saved, before),
            cost_saved=round(saved.cost, 6) if self._prices else None,
        )

    def _warnings(self, cache: Cache, tools: dict[str, ToolAudit]) -> Iterator[str]:
        if undefined := self._counts["undefined"]:
            yield (
                f"{undefined:,} call(s) were answered by a tool call, and the log lacks their tool "
                "definitions, so the input is undercounted. Give the definitions with --tools FILE."
            )
        if self._meter.tokenizer:
            yield from warnings.about_counts(self._agents)
        yield from warnings.about_the_cache(cache)
        if self._prices:
            yield from warnings.about_models(self._models)
        for name, policy in self._policies.items():
            for tool in sorted(
                {*policy.settings.drop_tools, *policy.settings.tools} - tools.keys()
            ):
                yield f"The policy {name} names the tool {tool!r}, which no call in the log has."


def audit(
    logs: Logs, prices: Prices | None = None, policies: dict[str, Policy] | None = None
) -> Audit:
    auditor = Auditor(meter := Meter(), prices, policies)
    for priced in priced_calls(logs, meter, prices, finds_data=True):
        auditor.add(priced)
    return auditor.result(logs)
