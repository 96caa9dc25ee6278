"""A comparison of whole conversations."""

import shlex
from collections.abc import Iterator

from urusilla_core.base.canonical import clip, one_line
from urusilla_core.base.intervals import is_above_zero
from urusilla_core.reporting.blocks import (
    Block,
    Card,
    Next,
    Section,
    Table,
    Text,
    texts,
)
from urusilla_core.reporting.text import counted, dollars, listed, points, priced_at, roughly
from urusilla_core.reporting.views.audit_screen import log_names, model_names
from urusilla_core.traffic.comparison.result import Comparison, Side
from urusilla_core.traffic.price_list import is_listed

TITLE = "Before and after"
_KEY = (
    "The table is as billed, with 95% ranges for one look. The ranges above it are wider, since "
    "they hold however often you look. A cost per success includes the failures."
)
_MOST_WARNINGS, _LONGEST_WARNING = 3, 290
_KINDS = ("part", "agent", "tool")
_FIGURES = {
    "calls_per_conversation": "Calls a conversation",
    "tokens_per_conversation": "Tokens a conversation",
    "cost_per_conversation": "Money a conversation",
    "cached_percent": "Input cached (%)",
    "success_percent": "Succeeded (%)",
    "calls_per_success": "Calls a success",
    "tokens_per_success": "Tokens a success",
    "cost_per_success": "Money a success",
}
_LOOKS_CHEAPER = 10  # percent
_DOUBTS = {
    "unrelated": "These logs seem to be of two different apps.",
    "other-model": "The mix of models changed, and not each has a price of its own.",
    "calls-fail": "The provider refused or broke off more calls with the change.",
    "drift": "The share with the change moved over time, and so may the traffic have.",
    "cold-cache": "The smaller side's cache is colder, which may explain the difference in cost.",
    "outcomes-missing": "Only one of the two logs has outcomes, so success cannot be compared.",
    "refused": "The provider refuses the policy's changes, so most conversations go without them.",
    "no-success": "One side has no success, and so no cost per success.",
}
_REMEDIES = {
    "calls-fail": "Next, mend the cause of those failures, record afresh, and run",
    "outcomes-missing": "Next, record both logs with each conversation's `success`, and run",
    "refused": "Next, take what is refused out of the policy, record afresh, and run",
    "no-success": "Next, check that your app sets `success` on both sides, and run",
    "unrelated": "Next, record the same app with and without the change, and run",
    "drift": "Next, add `--since` and `--until` for days on which the share did not move, to",
}
_HARMS = {
    "dearer": "It costs more.",
    "less-successful": "Fewer conversations succeed, and the fall may be beyond your limit.",
    "no-reply": "More conversations get no reply at all.",
}


def blocks(found: Comparison) -> list[Block]:
    warnings = [*_warnings(found), *found.warnings]
    findings = [
        Text(headline(found), "lead"),
        *texts(_what_was_seen(found)),
        *texts(_details(found)),
        *texts((clip(each, _LONGEST_WARNING) for each in warnings[:_MOST_WARNINGS]), "warning"),
        Text(_subject(found), "note", in_a_terminal="`--details` shows every figure."),
    ]
    step = Next(found.next_purpose, found.next_command.removeprefix("urusilla-lab "))
    return [
        Card("verdict", [Card(found.verdict, findings), step]),
        Section("More warnings", texts(warnings[_MOST_WARNINGS:], "warning")),
        Section("Whole conversations", [figures(found), *texts([_KEY, *_basis(found)], "note")]),
        *(Section(f"What changed, by {kind}", _changes(found, kind)) for kind in _KINDS),
    ]


def _subject(found: Comparison) -> str:
    logs = log_names(found.logs)
    models = model_names(found.models)
    prices = (
        f"at {priced_at(found.models.values())}"
        if found.judged_by == "money"
        else "add --price for dollars"
    )
    counts = (
        f"{counted(found.before.conversations, 'conversation')} without the change and "
        f"{found.after.conversations:,} with it"
    )
    about = ", ".join(
        filter(None, [models, prices, found.days and " to ".join(dict.fromkeys(found.days))])
    )
    return f"{logs}: {counts} ({about})."


def _side_names(found: Comparison) -> tuple[str, str]:
    return ("Unchanged", "With the change") if found.randomised else ("Before", "After")


def headline(found: Comparison) -> str:
    """What to do, and why."""
    change = "the change that your policy file makes" if found.randomised else "the change"
    widen = "widen the rollout to more users" if found.randomised else "keep the change"
    if found.worse_because:
        return f"Worse: undo {change}. {_HARMS[found.worse_because]}"
    if found.action == "widen-with-risk":
        return (
            f"Cheaper, at a risk: {widen} if you can accept a fall in success of up to "
            f"{points(round(_worst_fall(found), 1))}. No fall has been shown."
        )
    if found.action == "widen":
        return _why_better(found, widen)
    hold = "Unclear: hold. Do not undo the change, or give it to everyone, yet."
    if found.unclear_because in _DOUBTS:
        return f"{hold} {_DOUBTS[found.unclear_because]}"
    if is_above_zero(found.saving_interval):
        return f"{hold} It is cheaper, but success is not yet shown to be as good."
    if (found.saving_percent or 0) >= _LOOKS_CHEAPER:
        return f"{hold} It looks cheaper, but so far that could be chance."
    return f"{hold} No clear saving is seen: the difference could be chance."


def _why_better(found: Comparison, widen: str) -> str:
    if found.reads_the_same:
        return (
            "Better: keep your policy. It is cheaper, and it changed no text that the model reads, "
            "so it cannot be the cause of a change in success."
        )
    if not found.success_interval:
        return (
            f"Better, on cost alone: {widen} if you know that it works as well. The logs hold no "
            "outcomes, so success was not judged."
        )
    if found.success_interval[1] < 0:
        return f"Better: {widen}. It is cheaper. Success fell, but by less than your limit."
    return f"Better: {widen}. It is cheaper, and success is within your limit."


def _worst_fall(found: Comparison) -> float:
    return -found.success_interval[0] if found.success_interval else 0


def _what_was_seen(found: Comparison) -> Iterator[str]:
    if found.unclear_because not in ("unrelated", "other-model"):
        yield from _cost(found)
        yield from _success(found)
    if shift := found.model_shift:
        yield (
            f"The mix of models changed: {shift.model} went from {shift.before:.0f}% to "
            f"{shift.after:.0f}% of the calls."
        )


def _cost(found: Comparison) -> Iterator[str]:
    def change(saving: float) -> str:
        less = "less" if found.judged_by == "money" else "fewer"
        return f"{abs(saving):,.1f}% {less if saving >= 0 else 'more'}"

    if found.saving_percent is None:
        return
    when = "With the change" if found.randomised else "After the change"
    unit = "each successful conversation" if found.has_outcomes else "a conversation"
    ends = [change(end) for end in reversed(found.saving_interval or ())]
    if found.unclear_because == "cold-cache":
        if ends:
            yield f"With all the traffic, {unit} could cost from {' to '.join(ends)}."
        return
    spent = f"cost {change(found.saving_percent)}"
    if found.judged_by == "tokens":
        spent = f"used {change(found.saving_percent)} tokens, input and output together"
    yield f"{when}, {unit} {spent}" + (f" (95% range: {' to '.join(ends)})." if ends else ".")
    if found.judged_by == "money" and found.judged_costs:
        was, now = (dollars(1000 * each) for each in found.judged_costs)
        basis = (
            ", if each side had all the traffic to keep its cache warm"
            if found.is_cache_projected
            else ""
        )
        yield f"A thousand of them cost {now} in place of {was}{basis}."


def _success(found: Comparison) -> Iterator[str]:
    if not found.success_interval:
        return
    low, high = found.success_interval
    rate = (
        "Among conversations with an outcome, success" if found.among_rated else "The success rate"
    )
    yield (
        f"{rate} changed by {found.success_points:+.1f} percentage points "
        f"({found.success_confidence_percent}% range: {low:+.1f} to {high:+.1f}). Your limit is a "
        f"fall of {points(found.margin_points)} (`--margin`)."
    )
    if found.success_confidence_percent < 95:
        yield "The 95% range is still too wide to go by."
    unrated = found.before.unknown_outcomes + found.after.unknown_outcomes
    if found.marks_only_failures:
        yield "The logs mark only failures, so every other conversation counts as a success."
    elif unrated > found.too_young and not found.among_rated:
        yield "A conversation without an outcome counts as one that did not succeed."
    if found.narrowed_margin_points is not None:
        narrowed = points(found.narrowed_margin_points)
        yield f"So few are marked as successes that the limit is narrowed to {narrowed}."
    if found.too_young:
        yield f"The youngest {found.too_young:,} are left out, since few have an outcome yet."
    if found.break_even is not None:
        worth = (
            dollars(found.break_even)
            if found.judged_by == "money"
            else f"{found.break_even:,.0f} tokens"
        )
        yield f"If a success is worth over {worth} to you, that fall would cost more than you save."


def _warnings(found: Comparison) -> Iterator[str]:
    if not found.randomised:
        yield (
            "These two logs were not randomised, so other users, questions or days could explain a "
            "difference."
        )
    old, new = found.before.cached_percent or 0, found.after.cached_percent or 0
    if found.judged_by == "tokens" and new < old - 1:
        yield (
            f"The cached share fell from {old:.0f}% to {new:.0f}%, so fewer tokens may cost more "
            "money. Add --price to judge by the bill."
        )


def _details(found: Comparison) -> Iterator[str]:
    if found.tasks_needed:
        yield (
            f"These conversations repeat the same {counted(found.paired_tasks, 'task')} (the log's "
            "`task_id`), and more repeats cannot show whether it saves. That needs "
            f"about {roughly(found.tasks_needed)} different tasks in all."
        )
    elif found.conversations_needed:
        yield _what_would_settle_it(found)
    elif found.unclear_because == "too-few":
        yield "These conversations give no ground to say how many more would settle it."
    if found.fails_more:
        failed = counted(found.after.failed_calls, "call")
        causes = listed([f"{name} ({n:,})" for name, n in found.failure_causes.items()], 3)
        yield (
            f"{failed} failed with the change, and {found.before.failed_calls:,} without it. The "
            f"causes: {causes}."
        )


def _what_would_settle_it(found: Comparison) -> str:
    assert found.conversations_needed
    goal = "rule that risk out" if found.action == "widen-with-risk" else "settle it"
    if found.action == "hold" and found.has_outcomes and (found.saving_percent or 0) > 0:
        goal = "be enough to widen at some risk"
    at = (
        f"At a share of {found.advised_share:g}, about"
        if found.randomised and found.advised_share
        else "About"
    )
    and_success = " and both sides succeed as often" if found.has_outcomes else ""
    words = (
        f"{at} {roughly(found.conversations_needed)} conversations in all would {goal}, if the "
        f"costs stay as seen{and_success}. You have "
        f"{found.before.conversations + found.after.conversations - found.too_young:,}."
    )
    if found.randomised and found.successes_at_risk:
        words += f" Meanwhile, up to {found.successes_at_risk:,} more of them could fail."
    return words


def _basis(found: Comparison) -> Iterator[str]:
    sides = found.before, found.after
    if len(found.shares) > 1:
        shares = listed([f"{share:.0%}" for share in found.shares])
        yield f"The policy's share was {shares}. The sides are compared within each."
    if found.paired_tasks:
        yield f"Conversations are paired by their {counted(found.paired_tasks, 'task')}."
    if found.has_outcomes and (unknown := sum(each.unknown_outcomes for each in sides)):
        yield f"The outcome of {counted(unknown, 'conversation')} is unknown."
    calls = sum(each.calls for each in sides)
    if ours := sum(each.calls_counted_by_us for each in sides):
        yield f"Tokens are our own count for {ours:,} of the {calls:,} calls, which have no usage."
    else:
        yield "Tokens are the provider's own counts."
    if unlogged := sum(each.calls_without_output for each in sides):
        yield f"The output of {counted(unlogged, 'call')} is unknown, and is left out of the table."
    if projected := sum(each.calls_with_projected_cache for each in sides):
        yield f"For {counted(projected, 'call')}, the cached share is our projection."


def next_step(found: Comparison, logs: list[str], reading: list[str], judging: list[str]) -> Next:
    """`reading` are the flags that say how the logs were read, and `judging` the others."""
    again = f"compare {shlex.join(map(one_line, [*logs, *reading, *judging]))}"
    is_kept = found.action == "widen" or (
        found.action == "widen-with-risk" and not found.randomised
    )
    if found.unclear_because in _REMEDIES:
        return Next(_REMEDIES[found.unclear_because], again)
    if found.randomised and (step := _for_a_rollout(found)):
        return Next(step, again)
    if is_kept or found.verdict == "worse":
        kept = logs[-1] if is_kept else logs[0]
        if is_kept and "--price-after" in judging:
            later = [["--price", v] for flag, v in _pairs(judging) if flag == "--price-after"]
            others = [pair for pair in _pairs(reading) if pair[0] != "--price"]
            reading = [word for pair in (*others, *later) for word in pair]
        return Next(
            "Next, to see what else to try", f"audit {shlex.join(map(one_line, [kept, *reading]))}"
        )
    if found.unclear_because == "other-model":
        if not all(map(is_listed, found.models)):  # made-up prices would give a made-up verdict
            return Next("Next, add --price MODEL:input=…,output=… for each model to", again)
        flags = [*_without(reading, "--price"), *_without(judging, "--price-after")]
        return Next("Next, at list prices", f"compare {shlex.join(map(one_line, logs + flags))}")
    more = "conversations of other tasks" if found.tasks_needed else "more conversations"
    return Next(f"Next, record {more}, with and without the change, and run", again)


def _for_a_rollout(found: Comparison) -> str | None:
    """A log does not say how its app is started, so this names the setting and no command."""
    if found.action == "undo":
        return (
            "Next, start your app as you do now, but with a share of 0, so that no conversation "
            "gets the change. To see these figures again"
        )
    if found.action == "widen":
        return "Next, raise its `--share`. At 1 you are done. Until then, check with"
    if not found.advised_share or found.tasks_needed:
        return None
    share = f"{found.advised_share:g}"
    step = (
        f"keep `--share` at {share}"
        if found.shares == [found.advised_share]
        else f"set `--share` to {share}"
    )
    if found.action == "widen-with-risk":
        return f"Next, set `--share` to 1 if you accept the risk. If not, {step} and check with"
    return f"Next, {step}, which settles it soonest, and check as often as you like with"


def _without(flags: list[str], name: str) -> list[str]:
    """Without the prices that hold for every model."""
    return [word for pair in _pairs(flags) if pair[0] != name or ":" in pair[1] for word in pair]


def _pairs(flags: list[str]) -> list[tuple[str, str]]:
    return list(zip(flags[::2], flags[1::2], strict=True))


def figures(found: Comparison) -> Table:
    def shown(name: str, value: float) -> str:
        return dollars(value) if "cost" in name else f"{value:,.{0 if 'tokens' in name else 1}f}"

    def cell(side: Side, name: str) -> str:
        if (value := getattr(side, name)) is None:
            return "no success" if side.successes == 0 else "unknown"
        ends = [shown(name, end) for end in side.intervals.get(name, ())]
        return shown(name, value) + (f" ({' to '.join(ends)})" if ends else "")

    sides = found.before, found.after
    rows = [
        [title, *(cell(each, name) for each in sides)]
        for name, title in _FIGURES.items()
        if (found.judged_by == "money" or "cost" not in name)
        and ("success" not in name or any(each.successes for each in sides))
    ]
    counts = ["Conversations", *(f"{each.conversations:,}" for each in sides)]
    return Table(["", *_side_names(found)], [counts, *rows])


def _changes(found: Comparison, kind: str) -> list[Block]:
    """Each kind is another way to split the same tokens."""
    own = [(c.name, round(c.before), round(c.after)) for c in found.changes if c.kind == kind]
    if own and kind != "tool":
        own.append(("all", sum(each[1] for each in own), sum(each[2] for each in own)))
    rows = [[name, f"{was:,}", f"{now:,}", f"{now - was:+,} tokens"] for name, was, now in own]
    return [Table(["Tokens a conversation", *_side_names(found), "Change"], rows)] if rows else []
