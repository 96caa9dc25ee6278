"""An audit in full: its first screen, and every figure behind that."""

from collections.abc import Iterator

from urusilla_core.base.canonical import clip, one_line
from urusilla_core.base.intervals import Interval
from urusilla_core.base.toml_file import table_lines
from urusilla_core.reporting.blocks import (
    Bar,
    Bars,
    Block,
    Code,
    Section,
    Table,
    Text,
    left_out,
    texts,
)
from urusilla_core.reporting.text import (
    counted,
    dollars,
    listed,
    number,
    priced_at,
    span,
)
from urusilla_core.reporting.views import team_view
from urusilla_core.reporting.views.audit_screen import (
    MISS_CAUSES,
    PART_NAMES,
    bill_shares,
    screen,
    the_bill,
)
from urusilla_core.reporting.views.changes import describe, sentence
from urusilla_core.reporting.views.findings.explanations import arm_label
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.traffic.audit.result import Audit
from urusilla_core.traffic.readers import unanswered_note

_MOST_AGENTS, _MOST_TOOLS, _MOST_BREAKS, _MOST_DAYS = 12, 15, 5, 62
_NOT_LOGGED = "not logged"
TITLE = "Where the money goes"
_POLICY_KEY = (
    "Calls losing a value are logged tool calls that used a text which the policy would no longer "
    "send. A negative saving is a cost."
)


def blocks(audit: Audit) -> list[Block]:
    has_text = audit.calls_without_text < audit.calls
    return [
        screen(audit),
        Section("Warnings", texts(audit.warnings, "warning")),
        Section(
            f"{sentence(the_bill(audit)) if audit.cost else 'The input bill'}, by part",
            _by_part(audit),
        ),
        Section("What is read again", list(team_view.reread(audit))),
        Section(
            "Loops", texts([team_view.loop_line(audit)] if audit.loops.calls else [], verbatim=True)
        ),
        Section("By day", _by_day(audit) if audit.by_day else []),
        Section("The prompt cache", _cache(audit) if has_text else []),
        Section("What each change would save alone", _by_policy(audit) if audit.policies else []),
        Section(
            "By agent",
            [_agents(audit), *left_out(len(audit.agents), _MOST_AGENTS, "cheapest agents")],
        ),
        Section(
            "By model",
            [_models(audit), *left_out(len(audit.models), _MOST_AGENTS, "cheapest models")],
        ),
        Section("By tool", _by_tool(audit) if audit.tools else []),
        Section("By format", list(_by_format(audit)) if audit.payload_tokens else [], folded=True),
        Section("What was read", texts(_notes(audit), "note")),
    ]


def _by_part(audit: Audit) -> list[Block]:
    rows = []
    for part, share in bill_shares(audit):
        words = f"{share:.0f}%"
        if part == "tools" and audit.calls_lacking_definitions and not share:
            words = _NOT_LOGGED
        elif audit.cost:
            words = f"{dollars(audit.cost.by_part[part])} ({words})"
        rows.append((PART_NAMES[part], [Bar(share, words)]))
    return [Bars("by-part", rows)]


def _by_day(audit: Audit) -> list[Block]:
    days = list(audit.by_day.items())[-_MOST_DAYS:]
    rows = [
        [day, number(e.calls), dollars(e.cost), dollars(e.cost and 1000 * e.cost / e.calls)]
        for day, e in days
    ]
    bars = [(day, [Bar(each.cost, dollars(each.cost))]) for day, each in days if each.cost]
    return [
        *([Bars("by-day", bars)] if len(bars) > 1 else []),
        Table(["Day (UTC)", "Calls", "Cost", "Cost of 1,000 calls"], rows),
        *left_out(len(audit.by_day), _MOST_DAYS, "earliest days"),
    ]


def _by_policy(audit: Audit) -> list[Block]:
    bars, rows, settings = [], [], []
    bill = f"Saved, of {the_bill(audit)}" if audit.cost else "Input's cost saved"
    for name, each in audit.policies.items():
        words = sentence(describe(each.as_policy()))
        label, tokens = f"{words} ({name})", each.input_saving_percent
        share = (
            each.input_cost_saving_percent
            if each.bill_saving_percent is None
            else each.bill_saving_percent
        )
        bars.append((label, [Bar(share, f"{share:.1f}%")]))
        money = f" ({dollars(each.cost_saved)})" if audit.cost else ""
        lost = number(each.calls_losing_a_value)
        rows.append(
            [label, f"{share:.1f}%{money}", _with_range(tokens, each.input_saving_interval), lost]
        )
        settings += [
            f"# {one_line(name)}",
            *(clip(line, 200) for line in table_lines(each.settings)),
        ]
    return [
        Bars("by-policy", bars, {"": bill.lower(), "negative": "a cost"}),
        Table(["Change", bill, "Input tokens saved", "Calls losing a value"], rows),
        Text(_POLICY_KEY, "note"),
        Section("Each change's settings", [Code(settings)], folded=True),
    ]


def _models(audit: Audit) -> Table:
    return Table(
        ["Model", "Calls", "Cost", "Priced at"],
        [
            [
                name,
                number(each.calls),
                dollars(each.cost),
                priced_at([each.priced_by]) or "no price",
            ]
            for name, each in list(audit.models.items())[:_MOST_AGENTS]
        ],
    )


def _by_tool(audit: Audit) -> list[Block]:
    def bar(tokens: int, cost: float | None, kind: str = "") -> Bar:
        if cost is None:
            return Bar(tokens, f"{tokens:,} tokens", kind)
        return Bar(cost, dollars(cost), kind)

    header = ["Tool", "Called", "Definition tokens", "Result tokens"]
    if audit.cost:
        header += ["Definition cost", "Result cost"]
    rows, bars = [], []
    for name, each in list(audit.tools.items())[:_MOST_TOOLS]:
        figures = [*map(number, (each.calls, each.definition_tokens, each.result_tokens))]
        if audit.cost:
            figures += [dollars(each.definition_cost), dollars(each.result_cost)]
        definition = bar(each.definition_tokens, each.definition_cost, "second")
        if not each.is_defined:
            figures[1] = _NOT_LOGGED
            figures[3:4] = [_NOT_LOGGED] if audit.cost else []
            definition = Bar(0, _NOT_LOGGED, "second")
        rows.append([name, *figures])
        bars.append((name, [definition, bar(each.result_tokens, each.result_cost)]))
    return [
        Bars("by-tool", bars, {"second": "its definition", "": "its results"}),
        Table(header, rows),
        *left_out(len(audit.tools), _MOST_TOOLS, "cheapest tools"),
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
        "format saves on all of it."
    )
    if fields := [f"{name} {share:.0f}%" for name, share in audit.heaviest_fields.items()]:
        yield Text(
            f"The {len(fields)} heaviest fields in the payloads: {', '.join(fields)}. "
            "A study can test leaving "
            "one out, with `drop`."
        )


def _with_range(value: float, interval: Interval | None) -> str:
    return f"{value:.1f}%" + (f" ({span(interval, '.1f')})" if interval else "")


def _cache(audit: Audit) -> list[Block]:
    cut = left_out(len(audit.cache.breaks), _MOST_BREAKS, "cheapest breaks")
    return [*texts(_cache_lines(audit), verbatim=True), *cut]


def _cache_lines(audit: Audit) -> Iterator[str]:
    cache = audit.cache
    reported = "The log has no cached counts from the provider."
    if cache.reported_percent is not None:
        reported = f"The provider reported {cache.reported_percent:.0f}% as cached."
    yield (
        f"{cache.repeat_percent:.0f}% of the input repeats the start of an earlier call, and "
        f"{cache.cacheable_percent:.0f}% is long and recent enough for a cache. {reported}"
    )
    for cause, cost in cache.lost_by_cause.items():
        yield f"Misses cost {dollars(cost)} because {MISS_CAUSES[cause]}."
    for each in cache.breaks[:_MOST_BREAKS]:
        whose = "" if each.agent == UNNAMED else f" of {each.agent}"
        worth = (
            f"{each.input_cost_percent:.0f}% of the input's cost"
            if each.cost is None
            else dollars(each.cost)
        )
        yield (
            f"The cache breaks in {counted(each.calls, 'call')}{whose}, because {each.cause}. It "
            f'first differs at "{each.now}", which was "{each.was}". That costs up to {worth}.'
        )
    if untimed := cache.calls_without_times:
        yield f"For {counted(untimed, 'call')} with no time, the cache is taken never to expire."


def _agents(audit: Audit) -> Table:
    """In money where there are prices, and in tokens where not."""
    rows = []
    for name, each in list(audit.agents.items())[:_MOST_AGENTS]:
        row = [name, each.model]
        row += [number(each.calls), number(each.input_tokens)]
        if audit.cost:
            smaller, cost = each.smaller_model, each.cost
            row += [
                dollars(cost.total if cost else None),
                dollars(cost.per_conversation if cost else None),
            ]
            reasoning = cost.by_part.get("reasoning") if cost else None
            row.append(dollars(reasoning) if reasoning else "")
            row.append(f"{dollars(smaller.cost_saved)} on {smaller.name}" if smaller else "")
        rows.append(row)
    money = ["Cost", "A conversation", "Lower effort saves at most", "Smaller model saves at most"]
    return Table(["Agent", "Model", "Calls", "Input tokens", *(money if audit.cost else ())], rows)


def _tool_notes(audit: Audit) -> Iterator[str]:
    yield "Tools' tokens are over the whole log, with every resend."
    if audit.never_called:
        yield f"Never called: {listed(audit.never_called, 30)}."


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
    days = " to ".join(dict.fromkeys(audit.days)) if audit.days else "no date"
    yield f"Logs: {listed(audit.logs)} ({days}). Amounts are in US dollars."
    if estimated := audit.calls_with_estimated_savings:
        yield f"Savings on {estimated:,} calls of very long conversations follow nearby calls'."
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
