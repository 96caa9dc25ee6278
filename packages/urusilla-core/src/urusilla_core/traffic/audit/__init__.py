"""Where a log's money goes, and what each change could save. Offline, in one pass."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from urusilla_core.chat.prices import AT_A_TENTH, Prices
from urusilla_core.runtime.calls import LoggedCall
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.traffic.audit import warnings
from urusilla_core.traffic.audit.breaks import Breaks
from urusilla_core.traffic.audit.candidates import (
    Baseline,
    Bill,
    Candidates,
    Stream,
    cost_saving_percent,
)
from urusilla_core.traffic.audit.formats import FORMATS, FormatSavings
from urusilla_core.traffic.audit.result import (
    AUDIT_FORMAT,
    PARTS,
    AgentAudit,
    Applied,
    Audit,
    Cache,
    FormatSaving,
    Reported,
    ToolAudit,
    percent,
)
from urusilla_core.traffic.audit.tools import ToolUse
from urusilla_core.traffic.audit.totals import Totals
from urusilla_core.traffic.conversations import Conversations
from urusilla_core.traffic.counting import CallSize, Meter
from urusilla_core.traffic.prefix_cache import (
    HitRates,
    Match,
    PrefixCache,
    cached_tokens,
    message_mark,
)
from urusilla_core.traffic.readers import Logs

_MOST_AGENTS, _OTHER_AGENTS = 1000, "(all others)"
_HEAVIEST_FIELDS = 8
_TEMPLATE_TOKENS = 3  # that a chat template adds to each message
_WORTH_CACHING_PERCENT = 20
_SHORTEST = FORMATS.index("shortest")


class Auditor:
    def __init__(
        self, meter: Meter, prices: Prices | None = None, policies: dict[str, Policy] | None = None
    ) -> None:
        self._meter, self._prices, self._policies = meter, prices, policies or {}
        self._all, self._agents = Totals(), dict[str, Totals]()
        self._agent_of_call: list[Totals] = []
        self._conversations, self._cache, self._breaks = Conversations(), PrefixCache(), Breaks()
        self._formats, self._candidates = FormatSavings(meter), Candidates(meter, self._policies)
        self._bill, self._before_policy = Bill(), Stream(Policy(), meter)
        self._applied_names: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._tools, self._hit_rates, self._models = ToolUse(), HitRates(), Counter[str]()

    def add(self, call: LoggedCall) -> tuple[CallSize, Match]:
        """Returns the call's size, and how much of it an earlier call had sent."""
        size, usage = self._meter.call(call), call.response.usage
        if call.agent not in self._agents and len(self._agents) >= _MOST_AGENTS:
            call.agent = _OTHER_AGENTS
        marks = [message_mark(each) for each in call.request.messages]
        match = self._cache.send(call.model, [*size.definitions.marks, *marks], call.at)
        tokens = [each.tokens for each in size.messages]
        blocks = [*size.definitions.tokens, *tokens]
        cached = round(cached_tokens(sum(blocks[: match.held])))  # by the rule alone
        hit_rate = self._hit_rates.of(call.model, usage, cached / max(sum(blocks), 1))
        match, held = match._replace(hit_rate=hit_rate), match.held if cached else 0
        self._bill.add(size.definitions, tokens, held, hit_rate)
        self._bill.add_by_tool(size.definitions, held, hit_rate)
        self._counts.update(repeated=sum(blocks[: match.repeated]), cacheable=cached)
        self._counts["undefined"] += bool(call.response.tool_calls and not call.request.tools)
        if call.model_family and len(self._models) < _MOST_AGENTS:
            self._models[call.model_family] += 1
        saved, shortest = self._format_savings(call, size)
        if (own := self._agents.get(call.agent)) is None:
            own = self._agents[call.agent] = Totals()
        self._all.add(size, cached, call.response, saved)
        own.add(size, cached, call.response, saved)
        self._agent_of_call.append(own)
        self._conversations.add(call)
        self._breaks.add(call, blocks, match)
        self._candidates.add(Baseline(call, size, marks, match, shortest))
        self._tools.add(call, size, held, hit_rate)
        self._add_reported(call, size, cached, own)
        self._add_original(call, size, match)
        return size, match

    def _format_savings(
        self, call: LoggedCall, size: CallSize
    ) -> tuple[list[float] | None, list[float]]:
        """What each format saves on the call, and what `shortest` saves on each message."""
        formats, shortest = self._formats, [0.0] * len(size.messages)
        formats.log_characters += 4 * size.input_tokens
        if not size.payload_tokens:
            return None, shortest
        found = []
        for index, message in enumerate(call.request.messages):
            if payload_tokens := size.messages[index].payload_tokens:
                found.append(formats.of(message.text, payload_tokens))
                shortest[index] = found[-1][0][_SHORTEST]
        self._counts["measured"] += all(needs is not None for _, needs in found)
        saved = [sum(each) for each in zip(*(own for own, _ in found), strict=True)]
        for index, teaching in enumerate(formats.teaching):
            if teaching and any(needs is None or needs[index] for _, needs in found):
                saved[index] -= teaching
        return saved, shortest

    def _add_reported(self, call: LoggedCall, size: CallSize, cached: int, own: Totals) -> None:
        usage, messages, counts = call.response.usage, call.request.messages, self._counts
        if not usage.prompt:
            return
        if usage.completion:
            counts.update(reported=1, prompt=usage.prompt, completion=usage.completion)
        if usage.cached is not None:
            counts.update(cached=usage.cached, prompt_with_cached=usage.prompt)
            counts.update(our_cached=cached, our_prompt_with_cached=size.input_tokens)
        if not any(each.has_media for each in messages):
            own.theirs += usage.prompt
            own.ours += size.input_tokens + _TEMPLATE_TOKENS * (len(messages) + 1)

    def _add_original(self, call: LoggedCall, size: CallSize, match: Match) -> None:
        """Keeps the bill that the app would have had without the policy that it applies."""
        if call.original:
            self._counts["applied"] += 1
            self._applied_names.update(call.rewritten.values() or ["a policy"])
        if call.may_be_rewritten:
            self._before_policy.send(call, call.original or call.request, match.hit_rate)
        else:
            tokens = [each.tokens for each in size.messages]
            self._before_policy.bill.add(size.definitions, tokens, match.held, match.hit_rate)

    def result(self, logs: Logs) -> Audit:
        totals, counts, prices = self._all, self._counts, self._prices
        tools = self._tools.audits(self._bill, prices)
        cache, formats = self._cache_audit(), self._savings(totals)
        has_replies = any(each.calls > each.without_reply for each in logs.sources.values())
        # Where some replies are lacking, a tool that has results in the history was still called.
        unused = sorted(
            name
            for name, each in tools.items()
            if has_replies and not (each.calls or each.result_tokens)
        )
        interval = formats["shortest"].input_saving_interval
        doubt = interval and (interval[1] - interval[0]) / 2
        policies = self._candidates.result(self._bill, unused, prices, doubt)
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
            tokens={part: totals.parts[part] for part in PARTS},
            payload_tokens=totals.payload_tokens,
            calls_with_payloads=totals.calls_with_payloads,
            calls_sampled=counts["measured"],
            reported=Reported(
                counts["reported"], *map(counts.get, ("prompt", "completion", "cached"))
            ),
            prices=prices,
            cost=totals.cost(prices, conversations) if prices else None,
            input_cost_percent={
                part: percent(share, 1)
                for part, share in totals.input_shares(prices or AT_A_TENTH).items()
            },
            agents=self._agent_audits(),
            tools=tools,
            never_called=unused,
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
        for name, own in sorted(self._agents.items(), key=lambda each: -each[1].parts.total()):
            saved = max(map(round, own.saved))
            audits[name] = AgentAudit(
                own.calls,
                own.input_tokens,
                {part: own.parts[part] for part in PARTS},
                own.payload_tokens,
                FORMATS[list(map(round, own.saved)).index(saved)] if saved > 0 else None,
                percent(max(saved, 0), own.input_tokens),
                conversations[id(own)],
                own.cost(self._prices, conversations[id(own)]) if self._prices else None,
            )
        return audits

    def _cache_audit(self) -> Cache:
        counts, bill, prices = self._counts, self._bill, self._prices
        cacheable, is_reported = percent(counts["cacheable"], bill.tokens), "cached" in counts
        is_unused = (
            counts["reported"] and not counts["cached"] and cacheable >= _WORTH_CACHING_PERCENT
        )
        has_cache_price = prices is not None and prices.cached_input is not None
        used = prices if prices and has_cache_price else AT_A_TENTH
        full = used.input_cost(bill.tokens)
        share = 1 - Bill(bill.tokens, counts["cacheable"]).cost(used) / full if full else 0
        return Cache(
            percent(counts["repeated"], bill.tokens),
            cacheable,
            percent(counts["cached"], counts["prompt_with_cached"]) if is_reported else None,
            percent(counts["our_cached"], counts["our_prompt_with_cached"])
            if is_reported
            else None,
            percent(share, 1) if is_unused else None,
            round(share * used.input_cost(self._all.billed["input"]), 6)
            if is_unused and has_cache_price
            else None,
            self._breaks.found(bill, prices),
        )

    def _applied(self) -> Applied | None:
        if not self._counts["applied"]:
            return None
        before, now, prices = self._before_policy.bill, self._bill, self._prices
        return Applied(
            sorted(self._applied_names),
            self._counts["applied"],
            round(before.tokens - now.tokens),
            percent(before.tokens - now.tokens, before.tokens),
            cost_saving_percent(now, before, prices or AT_A_TENTH),
            round(before.cost(prices) - now.cost(prices), 6) if prices else None,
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
    auditor = Auditor(Meter(), prices, policies)
    for call in logs:
        auditor.add(call)
    return auditor.result(logs)
