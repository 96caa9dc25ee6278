"""An audit's tables, charts and notes, in a terminal and as a page."""

from collections.abc import Iterator

from urusilla_core.base.canonical import clip, one_line, toml
from urusilla_core.base.intervals import Interval
from urusilla_core.reporting.audit_headline import (
    PART_NAMES,
    best_policy,
    bill_shares,
    break_cost,
    headline,
    money,
    of_agent,
)
from urusilla_core.reporting.findings.explanations import arm_label
from urusilla_core.reporting.findings.summary import counted, listed, number
from urusilla_core.reporting.tables import Grid
from urusilla_core.reporting.terminal import Terminal
from urusilla_core.traffic.audit.candidates import BUILT_IN_NAMES
from urusilla_core.traffic.audit.result import PARTS, Audit, Cost, PolicySaving
from urusilla_core.traffic.readers import unanswered_note

_MOST_AGENTS, _MOST_TOOLS, _MOST_BREAKS = 12, 15, 5
_UUID_LENGTH = 36
Bars = list[tuple[str, list[tuple[str, float, str]]]]  # as `bars` in parts.html takes them
CAUTION = (
    "These savings are offline projections. Only a study shows whether the model still does its "
    "job."
)
POLICY_KEY = (
    "Calls losing a value are logged tool calls that used a text which the policy would no longer "
    "send. A negative saving is a cost."
)


def _with_range(value: float, interval: Interval | None) -> str:
    return f"{value:.1f}%" + (f" ({interval[0]:.1f} to {interval[1]:.1f})" if interval else "")


def policies(audit: Audit) -> Grid:
    def savings(each: PolicySaving) -> list[str]:
        if audit.prices:
            return [f"{each.input_cost_saving_percent:.1f}%", money(each.cost_saved)]
        cases = each.input_cost_saving_percent_at_a_half, each.input_cost_saving_percent_at_a_tenth
        return [f"{case:.1f}%" for case in cases]

    def mark(each: PolicySaving) -> str:
        return "COSTS MONEY" if each.costs_money else "lossy" if each.leaves_out else "lossless"

    bill = (
        ["Input bill saved", "Money saved"]
        if audit.prices
        else ["Bill saved, cache at a half", "At a tenth"]
    )
    return Grid(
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


def policy_settings(audit: Audit) -> Iterator[str]:
    for name, each in audit.policies.items():
        settings = ", ".join(f"{key} = {toml(value)}" for key, value in each.settings.items())
        yield clip(f"{name}: {settings}", 200)


def cache_lines(audit: Audit) -> Iterator[str]:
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
            f"The cache breaks in {counted(each.calls, 'call')}{of_agent(each)}, because "
            f'{each.cause}. It first differs at "{each.now}", which was "{each.was}". '
            + break_cost(each)
        )


def agents(audit: Audit) -> Grid:
    """In money where there are prices, and in tokens where not."""

    def row(name: str, calls: int, tokens: dict[str, int], cost: Cost | None) -> list[str]:
        # Replies without a single token are replies that the log lacks.
        parts = cost.by_part if cost else {**tokens, "replies": tokens["replies"] or None}
        total = sum(filter(None, parts.values()))
        sums = [money(cost.total), money(cost.per_conversation)] if cost else [number(total)]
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
    return Grid(
        ["Agent", "Calls", *sums, "System", "Tools", "History", "New data", "Prose", "Replies"],
        rows,
    )


def tools(audit: Audit) -> Grid:
    rows = []
    for name, each in list(audit.tools.items())[:_MOST_TOOLS]:
        rows.append(
            [clip(name, 40), *map(number, (each.calls, each.definition_tokens, each.result_tokens))]
        )
        if audit.prices:
            rows[-1] += [money(each.definition_cost), money(each.result_cost)]
    header = ["Tool", "Called", "Definition tokens", "Result tokens"]
    return Grid([*header, "Definition cost", "Result cost"] if audit.prices else header, rows)


def tool_notes(audit: Audit) -> Iterator[str]:
    yield "Tools' tokens are over the whole log, with every resend."
    if (hidden := len(audit.tools) - _MOST_TOOLS) > 0:
        yield f"The table leaves out the {hidden:,} smallest. --json lists them."
    if audit.never_called:
        yield f"Never called: {listed([clip(name, 40) for name in audit.never_called], 30)}."


def formats(audit: Audit) -> Grid:
    return Grid(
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


def data_share(audit: Audit) -> str:
    return (
        f"Data is {audit.payload_tokens / max(audit.input_tokens, 1):.0%} of the input, and a "
        "format saves on all of it. The table by agent counts resent data as history."
    )


def part_bars(audit: Audit) -> Bars:
    def words(part: str, share: float) -> str:
        return (
            f"{money(audit.cost.by_part[part])} ({share:.0f}%)" if audit.cost else f"{share:.0f}%"
        )

    shares = sorted(bill_shares(audit).items(), key=lambda each: -each[1])
    return [(PART_NAMES[part], [("", share, words(part, share))]) for part, share in shares]


def policy_bars(audit: Audit) -> Bars:
    return [
        (clip(name, 40), [("second", tokens, f"{tokens:.1f}%"), ("", bill, f"{bill:.1f}%")])
        for name, each in audit.policies.items()
        for tokens, bill in [(each.input_saving_percent, each.input_cost_saving_percent)]
    ]


def tool_bars(audit: Audit) -> Bars:
    def bar(kind: str, tokens: int, cost: float | None) -> tuple[str, float, str]:
        return (kind, tokens, f"{tokens:,} tokens") if cost is None else (kind, cost, money(cost))

    return [
        (
            clip(name, 40),
            [
                bar("second", t.definition_tokens, t.definition_cost),
                bar("", t.result_tokens, t.result_cost),
            ],
        )
        for name, t in list(audit.tools.items())[:_MOST_TOOLS]
    ]


def next_step(audit: Audit, source: str) -> str:
    """`source` is how the command line named the logs."""
    if audit.applied:
        return "Next, to judge whole conversations: urusilla-lab compare BEFORE AFTER"
    if best := best_policy(audit):
        command = f"urusilla-lab init my-study --from {source}"
        if best[0] not in BUILT_IN_NAMES:
            return f"Next, run this, and add its keys to study.toml as [arms.mine]: {command}"
        return f"Next, to test it on your model: {command}"
    return f"Next, to price a policy of your own: urusilla-lab audit {source} --policy FILE"


def heaviest_fields(audit: Audit) -> str:
    fields = [f"{clip(name, 40)} {share:.0f}%" for name, share in audit.heaviest_fields.items()]
    advice = "A study can test leaving one out, with `drop`."
    return f"The heaviest fields in the payloads: {', '.join(fields)}. {advice}" if fields else ""


def notes(audit: Audit) -> Iterator[str]:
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


def show(out: Terminal, audit: Audit, source: str) -> None:
    """`source` is how the command line named the logs."""
    for line in headline(audit):
        out.prose(line, "bold")
    for warning in audit.warnings:
        out.prose(warning, "bold yellow")
    for line in cache_lines(audit):
        out.prose(line)
    out.say()
    if audit.policies:
        out.table(*policies(audit))
        for line in (f"{POLICY_KEY} {CAUTION}", *policy_settings(audit)):
            out.prose(line, "dim")
        out.say()
    out.table(*agents(audit))
    if audit.tools:
        out.table(*tools(audit))
        out.prose(" ".join(tool_notes(audit)))
        out.say()
    if audit.payload_tokens:
        out.table(*formats(audit))
        out.prose(data_share(audit))
    for line in filter(None, (heaviest_fields(audit), *notes(audit))):
        out.prose(line)
    out.say(f"\n{next_step(audit, one_line(source))}")
