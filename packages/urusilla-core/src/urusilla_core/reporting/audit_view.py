"""An audit: what do I pay, for what, and what should I try?"""

from collections.abc import Iterator

from urusilla_core.base.canonical import clip, one_line, toml
from urusilla_core.base.intervals import Interval
from urusilla_core.reporting.blocks import (
    Bar,
    Bars,
    Block,
    Card,
    Code,
    Next,
    Section,
    Table,
    Text,
    texts,
)
from urusilla_core.reporting.findings.explanations import arm_label
from urusilla_core.reporting.text import (
    amount,
    counted,
    listed,
    number,
    span,
)
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.traffic.audit.candidates import BUILT_IN_NAMES
from urusilla_core.traffic.audit.result import PARTS, Audit, Break, Cost, PolicySaving
from urusilla_core.traffic.readers import unanswered_note

_MOST_AGENTS, _MOST_TOOLS, _MOST_BREAKS = 12, 15, 5
_UUID_LENGTH = 36
TITLE = "Where the money goes"
_WORTH_A_STUDY_PERCENT = 5
_PART_NAMES = {
    "system": "system prompts",
    "tools": "tool definitions",
    "history": "resent history",
    "payloads": "new data",
    "prose": "new prose",
    "replies": "replies",
}
_ADVICE = {
    "system": "Test a shorter one with the policy key `system`.",
    "tools": "Give each agent fewer tools, with the policy key `drop_tools`.",
    "history": "Trim or summarise it.",
    "payloads": "It is already compact, so send fewer rows, or fewer fields with `drop`.",
    "prose": "Only shorter wording would help.",
    "replies": "Ask for shorter ones.",
}
_CAUTION = (
    "These savings are offline projections. Only a study shows whether the model still does its "
    "job."
)
_POLICY_KEY = (
    "Calls losing a value are logged tool calls that used a text which the policy would no longer "
    "send. A negative saving is a cost."
)


def blocks(audit: Audit, source: str = "LOG") -> list[Block]:
    """`source` is how the command line named the logs."""
    lead, *rest = headline(audit)
    findings = [
        Text(lead, "lead"),
        *texts(rest),
        *texts(audit.warnings, "warning"),
        *texts(_cache_lines(audit), verbatim=True),
        Text(_CAUTION, "note"),
    ]
    outcome = "switch" if _best_policy(audit) else "undecided"
    return [
        Card("verdict", [Card(outcome, findings), _next_step(audit, one_line(source))]),
        Section(f"{'The bill' if audit.cost else 'The input bill'}, by part", [_by_part(audit)]),
        Section("What each policy would save", _by_policy(audit) if audit.policies else []),
        Section("By agent", [_agents(audit)]),
        Section("By tool", _by_tool(audit) if audit.tools else []),
        Section("By format", list(_by_format(audit)), page_only=not audit.payload_tokens),
        Section("What was read", texts(_notes(audit), "note")),
    ]


def _next_step(audit: Audit, source: str) -> Next:
    if audit.applied:
        return Next("Next, to judge whole conversations", "compare BEFORE AFTER")
    if not (best := _best_policy(audit)):
        return Next("Next, to price a policy of your own", f"audit {source} --policy FILE")
    command = f"init my-study --from {source}"
    if best[0] not in BUILT_IN_NAMES:
        return Next("Next, run this, and add its keys to study.toml as [arms.mine]", command)
    return Next("Next, to test it on your model", command)


def _best_policy(audit: Audit) -> tuple[str, PolicySaving] | None:
    """The one that saves the most money, if that is worth a study."""
    for name, each in audit.policies.items():
        if each.input_cost_saving_percent >= _WORTH_A_STUDY_PERCENT:
            return name, each
    return None


def headline(audit: Audit) -> Iterator[str]:
    if applied := audit.applied:
        verb = "saved" if applied.input_tokens_saved >= 0 else "added"
        bill = applied.input_cost_saving_percent
        yield (
            f"Applying {listed(applied.formats)} {verb} {abs(applied.input_saving_percent):.0f}% "
            f"of the input tokens in this log ({abs(applied.input_tokens_saved):,}), over "
            f"{counted(applied.calls, 'call')}. That {'cut' if bill >= 0 else 'raised'} the input "
            f"bill by a projected {abs(bill):.0f}%."
        )
    best = _best_policy(audit)
    cache_first = list(_cache_first(audit, best[1].input_cost_saving_percent if best else 0))
    if not (best or applied or cache_first):
        yield _nothing_to_try(audit)
    yield _what_it_costs(audit)
    yield _what_for(audit)
    yield from cache_first[:1]
    if best:
        yield from _what_to_try(audit, *best)


def _cache_first(audit: Audit, best_percent: float) -> Iterator[str]:
    """Where the cache is worth more than any policy. Mending it also changes what they save."""
    cache, least = audit.cache, max(best_percent, _WORTH_A_STUDY_PERCENT)
    again = "Then record and audit again, since the policies' savings will change."
    if cache.reported_percent is not None and (cache.unused_saving_percent or 0) >= least:
        yield (
            "First switch on your provider's prompt cache: that could cut the input bill by up to "
            f"{cache.unused_saving_percent:.0f}%. {again}"
        )
    for each in sorted(cache.breaks, key=lambda each: -each.input_cost_percent):
        if each.input_cost_percent >= least:
            yield (
                f"First mend the prompt cache{_of_agent(each)}, which breaks because {each.cause}. "
                f"{_break_cost(each)} {again}"
            )


def _of_agent(each: Break) -> str:
    return "" if each.agent == UNNAMED else f" of {each.agent}"


def _break_cost(each: Break) -> str:
    cost = "" if each.cost is None else f" ({amount(each.cost)} in this log)"
    return f"That costs up to {each.input_cost_percent:.0f}% of the input bill{cost}."


def _nothing_to_try(audit: Audit) -> str:
    total, part = sum(audit.tokens.values()), max(PARTS, key=audit.tokens.__getitem__)
    most = max([0, *(each.input_cost_saving_percent for each in audit.policies.values())])
    return (
        f"Format is not your problem: no change that we know would save over {max(most, 1):.0f}% "
        f"of your input bill. The largest share goes to {_PART_NAMES[part]} "
        f"({audit.tokens[part] / max(total, 1):.0%} of all tokens). {_ADVICE[part]}"
    )


def _what_it_costs(audit: Audit) -> str:
    log = f"{counted(audit.calls, 'call')} in {counted(audit.conversations, 'conversation')}"
    if not (cost := audit.cost):
        return (
            f"This log holds {log}, with {audit.input_tokens:,} input tokens. For its cost in "
            "money, add --price input=…,cached_input=…,output=… per million tokens."
        )
    basis = "by the provider's counts"
    if cost.calls_counted_by_us:
        basis = (
            "by our own count" if cost.calls_counted_by_us == audit.calls else "partly by our count"
        )
    if cost.calls_with_projected_cache and audit.cache.cacheable_percent:
        basis += ", with the cache's discount projected"
    these = "These" if audit.calls > 1 else "This"
    at_least = unpriced = ""
    if cost.calls_without_output:
        at_least = "at least "
        unpriced = (
            f" The output of {counted(cost.calls_without_output, 'call')} is not priced, since the "
            "log has neither the reply nor its token count."
        )
    return (
        f"{these} {log} cost {at_least}{amount(cost.total)} at your prices, or "
        f"{amount(cost.per_conversation)} a conversation ({basis}).{unpriced}"
    )


def _bill_shares(audit: Audit) -> list[tuple[str, float]]:
    """In percent, the largest first: of the whole bill, or without prices of the input's."""
    shares = audit.input_cost_percent
    if audit.cost and audit.cost.total:
        known = {part: each for part, each in audit.cost.by_part.items() if each is not None}
        shares = {part: 100 * each / audit.cost.total for part, each in known.items()}
    return sorted(shares.items(), key=lambda each: -each[1])


def _what_for(audit: Audit) -> str:
    shares = _bill_shares(audit)
    named = [f"{_PART_NAMES[part]} {share:.0f}%" for part, share in shares if share >= 0.5]
    bill = (
        "That pays for" if audit.cost else "With cached tokens at a tenth, the input bill goes to"
    )
    return f"{bill}: {', '.join(named) or 'nothing that we can count'}."


def _what_to_try(audit: Audit, name: str, best: PolicySaving) -> Iterator[str]:
    def saves(each: PolicySaving) -> str:
        sums = ""
        if each.cost_saved is not None and audit.cost and audit.cost.total:
            whole = f", or {each.cost_saved / audit.cost.total:.0%} of the whole bill"
            is_whole = not audit.cost.calls_without_output
            sums = f" ({amount(each.cost_saved)} in this log{whole if is_whole else ''})"
        return f"could cut the input bill by {each.input_cost_saving_percent:.0f}%{sums}"

    if not best.leaves_out:
        yield f"Try {name}: it {saves(best)}, and loses nothing."
        return
    yield f"Try {name}: it {saves(best)}. It leaves out {listed(best.leaves_out, 4)}."
    if lost := best.calls_losing_a_value:
        yield f"In this log, {counted(lost, 'call')} used a value that it would have left out."
    for other, each in audit.policies.items():
        if not each.leaves_out and each.input_cost_saving_percent >= 1:
            yield f"Or {other}, which loses nothing: it {saves(each)}."
            return


def _by_part(audit: Audit) -> Bars:
    rows = []
    for part, share in _bill_shares(audit):
        words = f"{share:.0f}%"
        if audit.cost:
            words = f"{amount(audit.cost.by_part[part])} ({words})"
        rows.append((_PART_NAMES[part], [Bar(share, words)]))
    return Bars("by-part", rows)


def _by_policy(audit: Audit) -> list[Block]:
    rows, settings = [], []
    for name, each in audit.policies.items():
        tokens, bill = each.input_saving_percent, each.input_cost_saving_percent
        bars = [Bar(tokens, f"{tokens:.1f}%", "second"), Bar(bill, f"{bill:.1f}%")]
        rows.append((clip(name, 40), bars))
        keys = ", ".join(f"{key} = {toml(value)}" for key, value in each.settings.items())
        settings.append(one_line(clip(f"{name}: {keys}", 200)))
    legend = {"second": "tokens", "": "money, of the input bill", "negative": "a cost"}
    return [
        Bars("by-policy", rows, legend),
        policies(audit),
        Text(_POLICY_KEY, "note"),
        Code(settings),
    ]


def _by_tool(audit: Audit) -> list[Block]:
    def bar(tokens: int, cost: float | None, kind: str = "") -> Bar:
        if cost is None:
            return Bar(tokens, f"{tokens:,} tokens", kind)
        return Bar(cost, amount(cost), kind)

    header = ["Tool", "Called", "Definition tokens", "Result tokens"]
    if audit.prices:
        header += ["Definition cost", "Result cost"]
    rows, bars = [], []
    for name, each in list(audit.tools.items())[:_MOST_TOOLS]:
        figures = [*map(number, (each.calls, each.definition_tokens, each.result_tokens))]
        if audit.prices:
            figures += [amount(each.definition_cost), amount(each.result_cost)]
        rows.append([clip(name, 40), *figures])
        definition = bar(each.definition_tokens, each.definition_cost, "second")
        bars.append((clip(name, 40), [definition, bar(each.result_tokens, each.result_cost)]))
    return [
        Bars("by-tool", bars, {"second": "its definition", "": "its results"}),
        Table(header, rows),
        Text(" ".join(_tool_notes(audit)), "note", verbatim=True),
    ]


def _by_format(audit: Audit) -> Iterator[Block]:
    yield Text(
        "Any explanation that a format needs, and every resend, is included. A negative figure is "
        "a cost.",
        "note",
    )
    yield _formats(audit)
    yield Text(
        f"Data is {audit.payload_tokens / max(audit.input_tokens, 1):.0%} of the input, and a "
        "format saves on all of it. The table by agent counts resent data as history."
    )
    if fields := [
        f"{clip(name, 40)} {share:.0f}%" for name, share in audit.heaviest_fields.items()
    ]:
        yield Text(
            f"The heaviest fields in the payloads: {', '.join(fields)}. A study can test leaving "
            "one out, with `drop`."
        )


def _with_range(value: float, interval: Interval | None) -> str:
    return f"{value:.1f}%" + (f" ({span(interval, '.1f')})" if interval else "")


def policies(audit: Audit) -> Table:
    def savings(each: PolicySaving) -> list[str]:
        if audit.prices:
            return [f"{each.input_cost_saving_percent:.1f}%", amount(each.cost_saved)]
        cases = each.input_cost_saving_percent_at_a_half, each.input_cost_saving_percent_at_a_tenth
        return [f"{case:.1f}%" for case in cases]

    def mark(each: PolicySaving) -> str:
        return "COSTS MONEY" if each.costs_money else "lossy" if each.leaves_out else "lossless"

    bill = (
        ["Input bill saved", "Money saved"]
        if audit.prices
        else ["Bill saved, cache at a half", "At a tenth"]
    )
    return Table(
        ["Policy", "Tokens saved", *bill, "Calls losing a value", "Note"],
        [
            [
                clip(name, 40),
                _with_range(each.input_saving_percent, each.input_saving_interval),
                *savings(each),
                number(each.calls_losing_a_value),
                mark(each),
            ]
            for name, each in audit.policies.items()
        ],
    )


def _cache_lines(audit: Audit) -> Iterator[str]:
    cache = audit.cache
    reported = "The log has no cached counts from the provider."
    if cache.reported_percent is not None:
        reported = f"The provider reported {cache.reported_percent:.0f}% as cached."
    yield (
        f"{cache.repeat_percent:.0f}% of the input repeats the start of an earlier call, and "
        f"{cache.cacheable_percent:.0f}% is long and recent enough for a cache. {reported}"
    )
    for each in cache.breaks[:_MOST_BREAKS]:
        yield (
            f"The cache breaks in {counted(each.calls, 'call')}{_of_agent(each)}, because "
            f'{each.cause}. It first differs at "{each.now}", which was "{each.was}". '
            + _break_cost(each)
        )


def _agents(audit: Audit) -> Table:
    """In money where there are prices, and in tokens where not."""

    def row(name: str, calls: int, tokens: dict[str, int], cost: Cost | None) -> list[str]:
        # Replies without a single token are replies that the log lacks.
        parts = cost.by_part if cost else {**tokens, "replies": tokens["replies"] or None}
        total = sum(filter(None, parts.values()))
        sums = [amount(cost.total), amount(cost.per_conversation)] if cost else [number(total)]
        shares = [
            "unknown" if (own := parts[part]) is None else f"{own / (total or 1):.0%}"
            for part in PARTS
        ]
        return [clip(name, 14 if len(name) == _UUID_LENGTH else 30), number(calls), *sums, *shares]

    shown = list(audit.agents.items())[:_MOST_AGENTS]
    rows = [row(name, each.calls, each.tokens, each.cost) for name, each in shown]
    if len(audit.agents) > 1:
        rows.append(row(f"all {len(audit.agents):,} agents", audit.calls, audit.tokens, audit.cost))
    sums = ["Cost", "A conversation"] if audit.cost else ["Tokens"]
    return Table(
        ["Agent", "Calls", *sums, "System", "Tools", "History", "New data", "Prose", "Replies"],
        rows,
    )


def _tool_notes(audit: Audit) -> Iterator[str]:
    yield "Tools' tokens are over the whole log, with every resend."
    if (hidden := len(audit.tools) - _MOST_TOOLS) > 0:
        yield f"The table leaves out the {hidden:,} smallest. --json lists them."
    if audit.never_called:
        yield f"Never called: {listed([clip(name, 40) for name in audit.never_called], 30)}."


def _formats(audit: Audit) -> Table:
    return Table(
        ["Format", "Input saved", "Tokens saved", "Payloads it can carry"],
        [
            [
                arm_label(name, name),
                _with_range(each.input_saving_percent, each.input_saving_interval),
                number(each.input_tokens_saved),
                "n/a" if carried is None else f"{carried:.0f}%",
            ]
            for name, each in audit.formats.items()
            for carried in [each.payloads_carried_percent]
        ],
    )


def _notes(audit: Audit) -> Iterator[str]:
    if (hidden := len(audit.agents) - _MOST_AGENTS) > 0:
        yield f"The table leaves out the {hidden:,} smallest agents. --json lists them."
    yield (
        f"Tokens are counted with {audit.tokenizer}; your model's tokenizer will differ."
        if audit.tokenizer
        else "No tokenizer is cached, so tokens are counted roughly. Run `urusilla-lab fetch`."
    )
    if (reported := audit.reported).calls:
        yield (
            f"The provider reported {reported.prompt_tokens:,} input and "
            f"{reported.completion_tokens:,} output tokens for {reported.calls:,} of these calls."
        )
    if audit.calls_sampled < audit.calls_with_payloads:
        yield (
            f"Formats were measured on {audit.calls_sampled:,} of the "
            f"{audit.calls_with_payloads:,} "
            "calls that hold data, and on the largest more often. Ranges are 95% intervals."
        )
    for name, source in audit.sources.items():
        lacks = [*source.lacks]
        if source.without_usage:
            lacks.append(f"usage for {source.without_usage:,}")
        if source.without_reply:
            lacks.append(f"the reply for {source.without_reply:,}")
        yield f"Read {counted(source.calls, 'call')} from {name}" + (
            f", which lack {listed(lacks)}." if lacks else "."
        )
        if source.unanswered:
            yield unanswered_note(source)
    yield from audit.skipped
