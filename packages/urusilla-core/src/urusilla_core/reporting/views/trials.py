"""Every trial: as blocks for a page, and as CSV in which no cell can be taken for a formula."""

import csv
import io
import os
from collections.abc import Iterator
from typing import Any

from urusilla_core.analysis.arms import lost_at
from urusilla_core.analysis.ledger import tokens_of
from urusilla_core.analysis.result import TrialResult
from urusilla_core.analysis.staging import Analysed
from urusilla_core.base.canonical import clip, minified
from urusilla_core.reporting.blocks import Block, Quote, Section, Text, Trial, Trials
from urusilla_core.reporting.text import counted, listed, number, visible
from urusilla_core.reporting.views.findings.explanations import FAILURE_NAMES
from urusilla_core.reporting.views.findings.senders import PLACES
from urusilla_core.running.journal.entries import Settled
from urusilla_core.running.scripts.replay import Job
from urusilla_core.study.plan import Plan, PlannedMessage, PlannedTask

CSV_FORMAT = "urusilla-lab-trials/1"
MAX_LISTED_SETS = 1000
_LAST_MESSAGES, _MESSAGE_CHARACTERS = 3, 400


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = visible(value)
    starts_formula = text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20"))
    return f"'{text}" if starts_formula or text.startswith("\t") else text


def trials_csv(analysis: Analysed) -> bytes:
    result = analysis.result
    # `lost_at` goes last, so that the other columns keep their places.
    *fields, last = TrialResult.__struct_fields__
    jobs = (job for job in analysis.state.trials() if job.steps)
    out = io.StringIO()
    # Text is always quoted, so that a spreadsheet that splits on semicolons cannot split it.
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(
        [*fields, "last_reply", "teaching", "run_complete", "format", "scored_by", last]
    )
    for trial, job in zip(result.trials, jobs, strict=False):
        row = {name: getattr(trial, name) for name in fields}
        row["tokens"] = "unknown" if trial.tokens is None else trial.tokens
        reply = job.steps[-1].attempts[-1].settled
        extra = [
            reply and (_reply(reply) if reply.actions else reply.text),
            result.teaching,
            result.complete,
            CSV_FORMAT,
            result.scored_by,
            trial.lost_at,
        ]
        writer.writerow(map(_cell, [*row.values(), *extra]))
    return out.getvalue().encode("utf-8-sig")  # the mark tells Excel that this is UTF-8


def _reply(settled: Settled) -> str:
    """Its text, and a line for each tool call."""
    calls = [f"{call.name}({call.arguments})" for call in settled.actions]
    return "\n".join(filter(None, [settled.text, *calls]))


def blocks(analysis: Analysed) -> Iterator[Block]:
    if analysis.result.sealed or not (rows := list(_rows(analysis))):
        return

    def interest(index: int) -> int:
        own = (each for each in rows[index][2] if not each.is_control)
        return max((t.failed_alone + (t.outcome in FAILURE_NAMES) for t in own), default=0)

    # Where not all fit, failures are kept, and first those that the baseline did not share.
    kept = sorted(range(len(rows)), key=interest, reverse=True)[:MAX_LISTED_SETS]
    if len(kept) < len(rows):
        yield Text(
            f"This page lists {len(kept):,} of {len(rows):,} rows, keeping those with a failure "
            "first. `report --json` lists every trial.",
            "warning",
        )
    yield Section("System message and teaching", list(_taught(analysis.run.plan)), folded=True)
    yield Trials([rows[index] for index in sorted(kept)], list(analysis.result.arms), FAILURE_NAMES)


def _taught(plan: Plan) -> Iterator[Block]:
    yield Quote(plan.system or plan.grader.wording.no_system)
    taught = {f"Taught to {name}": each.teaching for name, each in plan.renderings.items()}
    if plan.sender:
        taught["System prompt of every sender"] = f"{plan.sender.system}\n\n{plan.sender.brief}"
    for name, each in plan.renderings.items():
        taught[f"Taught to {name}'s sender"] = each.sender_teaching
    for title, text in taught.items():
        if text:
            yield from (Text(title, "note"), Quote(text))


def _rows(analysis: Analysed) -> Iterator[tuple[str, list[Block], list[Trial]]]:
    plan, order = analysis.run.plan, list(analysis.result.arms)
    tasks = plan.with_guards
    baselines = {arm.name for arm in plan.arms if arm.rendering == plan.baseline}
    controls = {arm.name for arm in plan.arms if arm.rendering in plan.controls}
    for receiver in analysis.state.receivers:
        hop = f"{receiver.hop_id} / " if receiver.hop_id else ""
        for job in (each for each in receiver.side_jobs() if each.steps):
            yield job.key.replace("/", " / "), [], [_trial(job, "protocol", None)]
        for index, matched in enumerate((*receiver.sets, *receiver.guards)):
            task, is_guard = tasks[matched.task], index >= len(receiver.sets)
            jobs = sorted((t for t in matched.trials if t.steps), key=lambda t: order.index(t.arm))
            grades = {t.arm: t.outcome.grade if t.outcome else "unfinished" for t in jobs}
            baseline_won = any(grades.get(name) == "success" for name in baselines)
            trials = [
                _trial(job, grades[job.arm], _changes(plan, task, job))._replace(
                    failed_alone=baseline_won and grades[job.arm] in FAILURE_NAMES,
                    is_control=job.arm in controls,
                )
                for job in jobs
            ]
            repetition = f" / run {matched.repetition + 1}" if plan.repetitions > 1 else ""
            guard = " (guard task)" if is_guard else ""
            if trials:
                yield f"{hop}{task.id}{guard}{repetition}", list(_logged(plan, task)), trials


def _text(message: PlannedMessage) -> str:
    return "\n".join(filter(None, [message.message().text, *message.tool_call_texts()]))


def _shown(message: PlannedMessage, start: int = 0) -> Quote:
    text = ("…" if start else "") + _text(message)[start:]
    return Quote(f"{message.role}: {clip(text, _MESSAGE_CHARACTERS)}")


def _logged(plan: Plan, task: PlannedTask) -> Iterator[Block]:
    """The end of a logged call, which its arms share."""
    if not plan.grader.replays_calls:
        return
    messages = task.history[plan.baseline]
    yield Text(f"The call ends as follows. It has {counted(len(messages), 'message')}.", "note")
    yield from map(_shown, messages[-_LAST_MESSAGES:])
    if not plan.grader.measures_agreement:
        yield Quote(f"question: {task.turns[0].messages[plan.baseline]}")


def _changes(plan: Plan, task: PlannedTask, job: Job[Any]) -> list[Block] | None:
    """What an arm made of a logged call, and the reply to expect. None for other tasks."""
    if not plan.grader.replays_calls:
        return None
    names = plan.baseline, job.steps[0].ask.rendering
    before, after = (task.history[name] for name in names)
    old, new = (offer.tools if (offer := plan.offer(task, name)) else () for name in names)
    messages = [each for each in after if each not in before]
    changed = [counted(len(messages), "message")] if messages else []
    if tools := sum(each not in new for each in old):
        changed.append(counted(tools, "tool definition"))
    said: list[Block] = [Text(f"Changed: {listed(changed) or 'no text'}.", "note")]
    if messages:
        was = before[after.index(messages[-1]) :] if len(before) == len(after) else ()
        said += [Text("The last such message, before and after", "note")] if was else []
        pair = [*was[:1], messages[-1]]
        # From just before their first difference, or two long ones would look the same.
        alike = len(os.path.commonprefix(list(map(_text, pair)))) if was else 0  # noqa: RUF071
        said += (_shown(each, max(alike - _MESSAGE_CHARACTERS // 4, 0)) for each in pair)
    expected = task.turns[0].expected
    reply = plan.grader.describe(expected) if plan.grader.mismatches else minified(expected)
    is_logged = plan.grader.measures_agreement and not task.is_corrected
    said += [Text("Logged reply" if is_logged else "Expected reply", "note"), Quote(reply)]
    return [*said, Text("This arm's reply", "note")]


def _trial(job: Job[Any], outcome: str, opening: list[Block] | None) -> Trial:
    """`opening` stands in place of the first prompt."""
    said: list[Block] = []
    if job.outcome and job.outcome.reason:
        said.append(Text(job.outcome.reason, "warning", verbatim=True))
    if outcome in FAILURE_NAMES and (place := lost_at(job)):
        said.append(Text(f"Lost {PLACES[place]}.", "note"))
    for step in job.steps:
        sent = "Sent to the sender" if step.ask.purpose == "write" else f"Sent: {step.ask.purpose}"
        taught = ", after the teaching" if step.ask.is_taught else ""
        said += opening or [Text(sent + taught, "note"), Quote(step.ask.text_after_teaching)]
        opening = None
        for settled in (attempt.settled for attempt in step.attempts):
            if settled and (reply := _reply(settled)):
                said.append(Quote(reply, is_reply=True))
            else:
                said.append(Text(f"No text: {settled.outcome if settled else 'in flight'}", "note"))
    return Trial(job.arm, outcome, False, False, number(tokens_of(job)), said)
