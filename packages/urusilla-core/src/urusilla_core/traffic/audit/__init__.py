"""Where a log's money goes, and what each change could save. Offline, in one pass."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from urusilla_core.base.masking import masked
from urusilla_core.chat.types import TIER
from urusilla_core.runtime import callers
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.traffic.audit.advice import Adviser
from urusilla_core.traffic.audit.candidates import Candidates
from urusilla_core.traffic.audit.checks import Checks
from urusilla_core.traffic.audit.formats import FORMATS, FormatSavings
from urusilla_core.traffic.audit.loops import LoopFinder
from urusilla_core.traffic.audit.misses import Misses
from urusilla_core.traffic.audit.reread import Rereads
from urusilla_core.traffic.audit.result import (
    AUDIT_FORMAT,
    AgentAudit,
    Applied,
    Audit,
    FormatSaving,
    Gap,
    Reread,
)
from urusilla_core.traffic.audit.smaller import SmallerModels
from urusilla_core.traffic.audit.survey import Survey
from urusilla_core.traffic.audit.totals import Days, ToolUse, Totals, totals_of
from urusilla_core.traffic.conversations import Conversations
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import FLEX, PriceList, is_listed, tier_of
from urusilla_core.traffic.priced import PricedCall, Tally, percent, priced_calls
from urusilla_core.traffic.readers import Logs
from urusilla_core.traffic.stream import Stream

_MOST_AGENTS, _OTHER_AGENTS = 1000, "(all others)"
_HEAVIEST_FIELDS, _MOST_LABELS = 8, 30
_MANAGER = re.compile(r"(?i)chat_?manager|orchestrator|coordinator|speaker_selection|\Amanager\Z")


class Auditor:
    def __init__(
        self, logs: Logs, meter: Meter, prices: PriceList, policies: dict[str, Policy] | None = None
    ) -> None:
        self._logs = logs
        self._meter = meter
        self._prices = prices
        self._policies = policies or {}
        self._totals: dict[tuple[str, str], Totals] = defaultdict(Totals)  # by agent and model
        self._agents: dict[str, str] = {}  # so that each name is kept once
        self._agent_of_call: list[str] = []
        self._conversations = Conversations()
        self._labels: set[str] = set()  # of callers that have no name
        self._smaller = SmallerModels()
        self._rereads = Rereads()
        self._loops = LoopFinder()
        self._checks = Checks()
        self._misses = Misses()
        self._survey = Survey()
        self._formats = FormatSavings(meter)
        self._candidates = Candidates(meter, self._policies, self._survey)
        self._tools = ToolUse()
        self._days = Days()
        self._before_policy = Stream(meter)
        self._lost_without_policy = Tally()
        self._applied: Counter[str] = Counter()  # calls, by the policy's name
        self._is_a_rollout = False

    def priced_calls(self) -> Iterator[PricedCall]:
        """The logs' calls. Those that are then given to `add` are audited."""
        calls = self._survey.ahead_of(self._logs)
        return priced_calls(calls, self._meter, self._prices, finds_data=True)

    def add(self, priced: PricedCall) -> None:
        call = priced.call
        caller = (call.agent == UNNAMED and callers.label_of(call.request)) or call.agent
        if caller not in self._agents and len(self._agents) >= _MOST_AGENTS:
            caller = UNNAMED if call.agent == UNNAMED else _OTHER_AGENTS
            call.agent = caller
        self._agent_of_call.append(self._agents.setdefault(caller, caller))
        if call.agent != caller:
            self._labels.add(caller)
        conversation, reread = self._conversations.add(call), 0
        if not call.outline:
            thread = self._rereads.thread_of(priced, conversation)
            self._loops.add(priced, thread, caller)
            reread = self._rereads.add(priced, thread, caller)
        own = totals_of(priced, self._formats.on_call(priced.layout), reread)
        self._totals[caller, call.served_model].add(own)
        self._smaller.add(caller, priced)
        self._checks.add(priced)
        self._days.add(priced)
        self._is_a_rollout |= call.side == "policy"
        if call.outline:
            return
        self._misses.add(priced)
        self._candidates.add(priced, self._formats.shortest, caller)
        self._tools.add(priced)
        if call.original or call.handling.in_use:
            self._applied[next(iter(call.rewritten.values()), "a policy")] += 1
        if call.may_be_rewritten:
            original = call.original or call.request
            self._lost_without_policy.add(self._before_policy.saved_by(priced, original), -1)
            if TIER in call.handling.in_use and tier_of(call) == "flex":
                self._lost_without_policy.cost += priced.cost_of(priced.bill) * (1 / FLEX - 1)

    def result(self) -> Audit:
        logs, totals = self._logs, Totals()
        agents, models = defaultdict[str, Totals](Totals), defaultdict[str, Totals](Totals)
        for (agent, model), each in self._totals.items():
            for whole in (totals, agents[self._shown(agent)], models[model]):
                whole.add(each)
        tools, formats = self._tools.audits(is_priced=totals.has_prices), self._savings(totals)
        has_replies = any(each.calls > each.without_reply for each in logs.sources.values())
        # Where some replies are lacking, a tool that has results in the history was still called.
        unused = {
            name: self._tools.definitions[name]
            for name, each in sorted(tools.items())
            if has_replies and not (each.calls or each.result_tokens)
        }
        conversations, fields = self._conversations.count(), self._formats.fields()
        interval = formats["shortest"].input_saving_interval
        doubt = interval and (interval[1] - interval[0]) / 2
        adviser = Adviser(self._candidates, self._survey, totals)
        policies, advice = adviser.advise(self._policies, unused, conversations, doubt)
        base = policies[advice.ship].settings["cache"] if advice.ship else None
        loops = self._loops.result(is_priced=totals.has_prices)
        if not has_replies:
            tools = {name: replace(each, calls=None) for name, each in tools.items()}
            policies = {
                name: replace(each, calls_losing_a_value=None) for name, each in policies.items()
            }
        by_day = self._days.in_order()
        found = Audit(
            format=AUDIT_FORMAT,
            calls=totals.calls,
            conversations=conversations,
            tokenizer=self._meter.tokenizer,
            input_tokens=totals.input_tokens,
            tokens=totals.tokens(),
            payload_tokens=totals.counts["payload_tokens"],
            calls_with_payloads=totals.counts["with_payloads"],
            calls_sampled=self._formats.calls_measured,
            reported=self._checks.reported(),
            prices=self._prices.for_all,
            models={name: each.as_model() for name, each in _dearest_first(models)},
            cost=totals.cost(conversations),
            input_cost_percent=totals.input_percents(),
            agents=self._agent_audits(agents, base),
            tools=tools,
            never_called=list(unused),
            cache=self._checks.cache(self._misses, totals.input, is_priced=totals.has_prices),
            reread=self._reread(totals),
            loops=replace(loops, agent=loops.agent and self._shown(loops.agent)),
            policies=policies,
            formats=formats,
            heaviest_fields={
                masked(name): percent(count, fields.total())
                for name, count in fields.most_common(_HEAVIEST_FIELDS)
            },
            applied=self._what_was_applied(totals),
            sources=logs.sources,
            skipped=logs.skipped_lines(),
            warnings=[],
            advice=advice,
            logs=[str(path) for path in logs.paths],
            days=(min(by_day), max(by_day)) if by_day else None,
            calls_lacking_definitions=self._checks.counts["undefined"],
            calls_with_estimated_savings=self._candidates.calls_estimated,
            calls_without_text=totals.counts["without_text"],
            refused_changes=self._checks.counts["refused"],
            at_least_because=self._gaps(),
            by_day=by_day,
        )
        return replace(found, warnings=list(self._warnings(found)))

    def _gaps(self) -> dict[Gap, int]:
        gaps = self._checks.gaps.copy()
        gaps["unanswered"] = self._logs.may_be_billed
        lacking = (each for each in self._logs.sources.values() if "system prompts" in each.lacks)
        gaps["system-prompts"] = sum(each.without_usage for each in lacking)
        return dict(+gaps)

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

    def _shown(self, caller: str) -> str:
        """Labels tell a team's few callers apart. One, or one for every few calls, says nothing."""
        are_telling = len(self._agents) > 1 and len(self._labels) <= min(
            _MOST_LABELS, len(self._agent_of_call) / 2
        )
        return UNNAMED if caller in self._labels and not are_telling else caller

    def _reread(self, totals: Totals) -> Reread:
        by_author: dict[str, float] = defaultdict(float)
        for author, each in self._rereads.again.items():
            by_author[self._rereads.names.get(author) or self._shown(author)] += each.cost
        whole = Tally.of(self._rereads.again.values())
        ranked = sorted(by_author.items(), key=lambda each: -each[1])
        return Reread(
            cost=round(whole.cost, 6) if totals.has_prices else None,
            by_author={masked(name): round(cost, 6) for name, cost in ranked if cost},
            input_percent=percent(whole.tokens, totals.input_tokens),
        )

    def _agent_audits(self, agents: dict[str, Totals], base: str | None) -> dict[str, AgentAudit]:
        """`base` is the lifetime of the cache marks that are to be shipped."""
        names = map(self._shown, self._agent_of_call)
        taking_part = set(zip(names, self._conversations.numbers(), strict=True))
        conversations, audits = Counter(agent for agent, _ in taking_part), {}
        members = defaultdict(list)
        for caller in self._agents:
            members[self._shown(caller)].append(caller)
        for name, own in _dearest_first(agents):
            saved, replies = [round(each) for each in own.saved], own.counts["replies"]
            shipped = (
                sum(self._candidates.saved_by_marks[each, base] for each in members[name])
                if base
                else 0
            )
            read = Tally.of(
                kind[each]
                for kind in (self._rereads.first, self._rereads.again)
                for each in members[name]
            )
            writing = own.parts["replies"].cost + own.parts["reasoning"].cost
            only_names = own.counts["labels"] >= 0.9 * replies > 0 and name in self._labels
            audits[name] = AgentAudit(
                calls=own.calls,
                input_tokens=own.input_tokens,
                tokens=own.tokens(),
                payload_tokens=own.counts["payload_tokens"],
                input_saving_percent=percent(max(*saved, 0), own.input_tokens),
                conversations=conversations[name],
                cost=own.cost(conversations[name]),
                model=own.models.most_common(1)[0][0],
                smaller_model=self._smaller.best_for(members[name], shipped),
                is_manager=len(agents) > 1 and bool(only_names or _MANAGER.search(name)),
                message_cost=round((writing + read.cost) / replies, 6)
                if replies and own.has_prices
                else None,
                readings=round(read.tokens / own.parts["replies"].tokens, 1)
                if own.parts["replies"].tokens
                else None,
            )
        return audits

    def _what_was_applied(self, totals: Totals) -> Applied | None:
        """Against the bill that the app would have had without its policy."""
        if not self._applied:
            return None
        saved = self._lost_without_policy
        before = Tally.of((totals.input, saved))
        return Applied(
            formats=sorted(self._applied),
            calls=self._applied.total(),
            input_tokens_saved=round(saved.tokens),
            input_saving_percent=percent(saved.tokens, before.tokens),
            input_cost_saving_percent=saved.percent_of(before),
            cost_saved=round(saved.cost, 6) if totals.has_prices else None,
            is_a_rollout=self._is_a_rollout,
        )

    def _warnings(self, audit: Audit) -> Iterator[str]:
        yield from self._logs.warnings()
        yield from self._prices.warnings()
        yield from self._checks.warnings(audit)
        for name, policy in self._policies.items():
            named = {t for each in policy.settings.each() for t in (*each.drop_tools, *each.tools)}
            for tool in sorted(named - audit.tools.keys()):
                yield f"The policy {name} names the tool {tool!r}, which no call in the log has."
            for model in sorted({each.model for each in policy.settings.each() if each.model}):
                if not (is_listed(model) or model in self._prices.given):
                    yield f"The policy {name} uses {model}, which has no price. Give it --price."
            for agent in sorted(policy.settings.agents.keys() - self._agents.keys()):
                yield f"The policy {name} names the agent {agent!r}, which no call in the log has."


def _dearest_first(totals: dict[str, Totals]) -> list[tuple[str, Totals]]:
    return sorted(totals.items(), key=lambda each: each[1].rank())


def audit(logs: Logs, prices: PriceList, policies: dict[str, Policy] | None = None) -> Audit:
    auditor = Auditor(logs, Meter(), prices, policies)
    for priced in auditor.priced_calls():
        auditor.add(priced)
    return auditor.result()
