"""An audit, in a terminal and as a page: what do I pay, for what, and what should I try?"""

from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.canonical import clip, one_line, toml
from urusilla_core.reporting.findings.explanations import arm_label
from urusilla_core.reporting.findings.summary import amount, counted, listed, number
from urusilla_core.reporting.tables import Grid
from urusilla_core.reporting.terminal import Terminal
from urusilla_core.traffic.audit.candidates import BUILT_IN_NAMES
from urusilla_core.traffic.audit.result import PARTS, Audit, Break, Cost, Interval, PolicySaving
from urusilla_core.traffic.calls import UNNAMED
from urusilla_core.traffic.readers import unanswered_note

_WORTH_A_STUDY_PERCENT = 5
_MOST_AGENTS, _MOST_TOOLS, _MOST_BREAKS = 12, 15, 5
_UUID_LENGTH = 36
Bars = list[tuple[str, list[tuple[str, float, str]]]]  # as `bars` in parts.html takes them
PART_NAMES = {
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
CAUTION = (
    "These savings are offline projections. Only a study shows whether the model still does its "
    "job."
)
POLICY_KEY = (
    "Calls losing a value are logged tool calls that used a text which the policy would no longer "
    "send. A negative saving is a cost."
)


def _money(value: float | None) -> str:
    return "unknown" if value is None else amount(Decimal(str(value)))


def best_policy(audit: Audit) -> tuple[str, PolicySaving] | None:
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
    best = best_policy(audit)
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
    money = "" if each.cost is None else f" ({_money(each.cost)} in this log)"
    return f"That costs up to {each.input_cost_percent:.0f}% of the input bill{money}."


def _nothing_to_try(audit: Audit) -> str:
    total, part = sum(audit.tokens.values()), max(PARTS, key=audit.tokens.__getitem__)
    most = max([0, *(each.input_cost_saving_percent for each in audit.policies.values())])
    return (
        f"Format is not your problem: no change that we know would save over {max(most, 1):.0f}% "
        "of "
        f"your input bill. The largest share goes to {PART_NAMES[part]} "
        f"({audit.tokens[part] / max(total, 1):.0%} of all tokens). {_ADVICE[part]}"
    )


def _what_it_costs(audit: Audit) -> str:
    log = f"{counted(audit.calls, 'call')} in {counted(audit.conversations, 'conversation')}"
    if not (cost := audit.cost):
        return (
            f"This log holds {log}, with {audit.input_tokens:,} input tokens. For its cost in "
            "money, "
            "add --price input=…,cached_input=…,output=… per million tokens."
        )
    basis = "by the provider's counts"
    if cost.calls_counted_by_us:
        basis = (
            "by our own count" if cost.calls_counted_by_us == audit.calls else "partly by our count"
        )
    if cost.calls_with_projected_cache and audit.cache.cacheable_percent:
        basis += ", with the cache's discount projected"
    these = "These" if audit.calls > 1 else "This"
    return (
        f"{these} {log} cost {_money(cost.total)} at your prices, or "
        f"{_money(cost.per_conversation)} a conversation ({basis})."
    )


def bill_shares(audit: Audit) -> dict[str, float]:
    """In percent: of the whole bill, or without prices of the input's."""
    if not (audit.cost and audit.cost.total):
        return audit.input_cost_percent
    return {part: 100 * each / audit.cost.total for part, each in audit.cost.by_part.items()}


def _what_for(audit: Audit) -> str:
    shares = sorted(bill_shares(audit).items(), key=lambda each: -each[1])
    named = [f"{PART_NAMES[part]} {share:.0f}%" for part, share in shares if share >= 0.5]
    bill = (
        "That pays for" if audit.cost else "With cached tokens at a tenth, the input bill goes to"
    )
    return f"{bill}: {', '.join(named) or 'nothing that we can count'}."


def _what_to_try(audit: Audit, name: str, best: PolicySaving) -> Iterator[str]:
    def saves(each: PolicySaving) -> str:
        money = ""
        if each.cost_saved is not None and audit.cost and audit.cost.total:
            whole = each.cost_saved / audit.cost.total
            money = f" ({_money(each.cost_saved)} in this log, or {whole:.0%} of the whole bill)"
        return f"could cut the input bill by {each.input_cost_saving_percent:.0f}%{money}"

    if not best.leaves_out:
        yield f"Try {name}: it {saves(best)}, and loses nothing."
        return
    yield f"Try {name}: it {saves(best)}. It leaves out {listed(best.leaves_out, 4)}."
    for other, each in audit.policies.items():
        if not each.leaves_out and each.input_cost_saving_percent >= 1:
            yield f"Or {other}, which loses nothing: it {saves(each)}."
            return


def _with_range(value: float, interval: Interval | None) -> str:
    return f"{value:.1f}%" + (f" ({interval[0]:.1f} to {interval[1]:.1f})" if interval else "")


def policies(audit: Audit) -> Grid:
    def money(each: PolicySaving) -> list[str]:
        if audit.prices:
            return [f"{each.input_cost_saving_percent:.1f}%", _money(each.cost_saved)]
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
                *money(each),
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
            f"The cache breaks in {counted(each.calls, 'call')}{_of_agent(each)}, because "
            f'{each.cause}. It first differs at "{each.now}", which was "{each.was}". '
            + _break_cost(each)
        )


def agents(audit: Audit) -> Grid:
    """In money where there are prices, and in tokens where not."""

    def row(name: str, calls: int, tokens: dict[str, int], cost: Cost | None) -> list[str]:
        parts = cost.by_part if cost else tokens
        total = sum(parts.values())
        sums = [_money(cost.total), _money(cost.per_conversation)] if cost else [number(total)]
        shares = (f"{parts[part] / (total or 1):.0%}" for part in PARTS)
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
            rows[-1] += [_money(each.definition_cost), _money(each.result_cost)]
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
            f"{_money(audit.cost.by_part[part])} ({share:.0f}%)" if audit.cost else f"{share:.0f}%"
        )

    shares = sorted(bill_shares(audit).items(), key=lambda each: -each[1])
    return [(PART_NAMES[part], [("", share, words(part, share))]) for part, share in shares]


def policy_bars(audit: Audit) -> Bars:
    return [
        (clip(name, 40), [("second", tokens, f"{tokens:.1f}%"), ("", money, f"{money:.1f}%")])
        for name, each in audit.policies.items()
        for tokens, money in [(each.input_saving_percent, each.input_cost_saving_percent)]
    ]


def tool_bars(audit: Audit) -> Bars:
    def bar(kind: str, tokens: int, cost: float | None) -> tuple[str, float, str]:
        return (kind, tokens, f"{tokens:,} tokens") if cost is None else (kind, cost, _money(cost))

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
