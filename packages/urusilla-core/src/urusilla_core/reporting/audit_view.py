"""An audit, in a terminal and as a page."""

import shlex
from collections.abc import Iterator

from urusilla_core.canonical import clip
from urusilla_core.reporting.findings.explanations import arm_label
from urusilla_core.reporting.findings.summary import counted, listed, number
from urusilla_core.reporting.tables import Grid
from urusilla_core.reporting.terminal import Terminal
from urusilla_core.traffic.audit import PARTS, Audit
from urusilla_core.traffic.readers import unanswered_note

_WORTH_A_STUDY_PERCENT = 5
_MOST_AGENTS = 12
_UUID_LENGTH = 36
_PARTS = {
    "system": ("system prompts", "Shorten them, or use your provider's prompt cache."),
    "tools": ("tool definitions", "Give each agent fewer tools, or shorter descriptions."),
    "history": ("resent history", "Trim or summarise it, or use your provider's prompt cache."),
    "payloads": ("payloads", "They are already compact, so send fewer rows or fields."),
    "prose": ("prose", "Only shorter wording would help."),
    "replies": ("replies", "Ask for shorter ones."),
}
CAUTION = (
    "These are estimates, and the most that each format could save. Only a study shows whether the "
    "model still understands it."
)


def _share(audit: Audit, tokens: float) -> float:
    return tokens / max(sum(audit.tokens.values()), 1)


def is_worth_a_study(audit: Audit) -> bool:
    best = next(iter(audit.formats.values()))
    return 100 * _share(audit, best.input_tokens_saved) >= _WORTH_A_STUDY_PERCENT


def headline(audit: Audit) -> Iterator[str]:
    name, best = next(iter(audit.formats.items()))
    if applied := audit.applied:
        verb = "saved" if applied.input_tokens_saved >= 0 else "added"
        yield (
            f"Applying {listed(applied.formats)} {verb} {abs(applied.input_saving_percent):.0f}% "
            f"of the input tokens in this log ({abs(applied.input_tokens_saved):,}), over "
            f"{counted(applied.calls, 'call')}."
        )
    if is_worth_a_study(audit):
        share = audit.payload_tokens / audit.input_tokens
        yield (
            f"{name} could save up to {best.input_saving_percent:.0f}% of your input tokens. "
            f"JSON and Python data make up {share:.0%} of them, counting what is resent."
        )
    elif not applied:
        part = max(PARTS, key=audit.tokens.__getitem__)
        found = (
            f"the best would save {max(best.input_saving_percent, 0):.0f}% of your input tokens"
            if audit.payload_tokens
            else (
                "these calls hold no JSON or Python data that a format could rewrite. Code is "
                "left alone"
            )
        )
        yield (
            f"Format is not your problem: {found}. The largest share goes to {_PARTS[part][0]} "
            f"({_share(audit, audit.tokens[part]):.0%} of all tokens). {_PARTS[part][1]}"
        )


def agents(audit: Audit) -> Grid:
    def row(name: str, calls: int, tokens: dict[str, int], saving: str) -> list[str]:
        total = sum(tokens.values())
        shares = (f"{tokens[part] / max(total, 1):.0%}" for part in PARTS)
        return [
            clip(name, 14 if len(name) == _UUID_LENGTH else 30),
            number(calls),
            number(total),
            *shares,
            saving,
        ]

    rows = [
        row(name, each.calls, each.tokens, "unknown" if saved is None else f"{saved:.0f}%")
        for name, each in list(audit.agents.items())[:_MOST_AGENTS]
        for saved in [each.input_saving_percent]
    ]
    if len(audit.agents) > 1:
        rows.append(row(f"all {len(audit.agents):,} agents", audit.calls, audit.tokens, ""))
    return Grid(["Agent", "Calls", "Tokens", *map(str.capitalize, PARTS), "Could save"], rows)


def formats(audit: Audit) -> Grid:
    return Grid(
        ["Format", "Input saved", "Tokens saved", "Payloads it can carry"],
        [
            [
                arm_label(name, name),
                f"{each.input_saving_percent:.1f}%",
                number(each.input_tokens_saved),
                "n/a" if carried is None else f"{carried:.0f}%",
            ]
            for name, each in audit.formats.items()
            for carried in [each.payloads_carried_percent]
        ],
    )


def heaviest_fields(audit: Audit) -> str:
    fields = [f"{clip(name, 40)} {share:.0f}%" for name, share in audit.heaviest_fields.items()]
    advice = "A study can test leaving one out, with `drop`."
    return f"The heaviest fields in the payloads: {', '.join(fields)}. {advice}" if fields else ""


def notes(audit: Audit) -> Iterator[str]:
    yield from audit.warnings
    yield (
        f"The log holds {counted(audit.calls, 'call')} in "
        f"{counted(audit.conversations, 'conversation')}."
    )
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
            f"Savings are projected from a sample of {audit.calls_sampled:,} of the "
            f"{audit.calls_with_payloads:,} calls that hold data."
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


def show(out: Terminal, audit: Audit, logs: list[str], tools: str | None) -> None:
    for line in headline(audit):
        out.prose(line, "bold")
    if audit.payload_tokens:
        out.prose(CAUTION)
    out.say()
    out.table(*agents(audit))
    if audit.payload_tokens:
        out.table(*formats(audit))
    for line in filter(None, (heaviest_fields(audit), *notes(audit))):
        out.prose(line)
    if is_worth_a_study(audit):
        source = shlex.join([*logs, "--tools", tools] if tools else logs)
        out.say(f"\nTo test it on your model: urusilla-lab init my-study --from {source}")
