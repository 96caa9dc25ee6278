"""Self-contained HTML pages."""

import base64
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from urusilla_core.analysis.arms import lost_at
from urusilla_core.analysis.ledger import tokens_of
from urusilla_core.analysis.staging import Analysed
from urusilla_core.reporting import chart, tables, text
from urusilla_core.reporting.findings import (
    applying,
    decision,
    explanations,
    senders,
    summary,
    traffic,
)
from urusilla_core.reporting.findings.explanations import FAILURE_NAMES
from urusilla_core.reporting.findings.next_step import next_step
from urusilla_core.running.scripts.replay import Job

MARK = b"urusilla-lab-page/"  # in every page's head
MAX_LISTED_SETS = 1000


def _with_code(sentence: str) -> Markup:
    """For our own sentences, which put a setting or a command in backticks."""
    pieces = re.split(r"`([^`]+)`|(urusilla-lab \w.*\Z)", text.visible(sentence))
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 3 else piece
        for index, piece in enumerate(pieces)
        if piece
    )


@cache
def _environment() -> Environment:
    def printable(value: Any) -> Any:
        return text.visible(value) if type(value) is str else value

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (files(__package__) / "templates" / "filter.js").read_text("utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.filters["with_code"] = _with_code
    environment.globals.update(
        next_step=next_step,
        applying=applying,
        chart=chart,
        decision=decision,
        explanations=explanations,
        senders=senders,
        traffic=traffic,
        summary=summary,
        tables=tables,
        text=text,
        script=script,
        script_hash=script_hash,
    )
    return environment


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


def report_page(analysis: Analysed, tasks_per_month: int | None = None) -> str:
    result = analysis.result
    rows = [] if result.sealed else list(_rows(analysis))
    # Where not all fit, failures are kept, and first those that the baseline did not share.
    kept = sorted(range(len(rows)), key=lambda index: -rows[index].interest)[:MAX_LISTED_SETS]
    return render(
        "report.html",
        result=result,
        plan=analysis.run.plan,
        rows=[rows[index] for index in sorted(kept)],
        all_rows=len(rows),
        failing_rows=sum(bool(row.interest) for row in rows),
        tasks_per_month=tasks_per_month,
    )


class _Cell(NamedTuple):
    job: Job[Any]
    outcome: str
    failed_alone: bool = False  # where the baseline succeeded

    @property
    def reason(self) -> str | None:
        return self.job.outcome.reason if self.job.outcome else None

    @property
    def lost_at(self) -> str | None:
        return lost_at(self.job) if self.outcome in FAILURE_NAMES else None

    @property
    def tokens(self) -> int | None:
        return tokens_of(self.job)


class _Row(NamedTuple):
    title: str
    cells: list[_Cell]

    @property
    def interest(self) -> int:
        return max(cell.failed_alone + (cell.outcome in FAILURE_NAMES) for cell in self.cells)


def _rows(analysis: Analysed) -> Iterator[_Row]:
    plan, order = analysis.run.plan, list(analysis.result.arms)
    baselines = {arm.name for arm in plan.arms if arm.rendering == plan.baseline}
    for receiver in analysis.state.receivers:
        hop = f"{receiver.hop_id} / " if receiver.hop_id else ""
        for job in (each for each in receiver.side_jobs() if each.steps):
            yield _Row(job.key.replace("/", " / "), [_Cell(job, "protocol")])
        for matched in receiver.sets:
            trials = sorted(
                (t for t in matched.trials if t.steps), key=lambda t: order.index(t.arm)
            )
            grades = {t.arm: t.outcome.grade if t.outcome else "unfinished" for t in trials}
            baseline_won = any(grades.get(name) == "success" for name in baselines)
            cells = [
                _Cell(t, grades[t.arm], baseline_won and grades[t.arm] in FAILURE_NAMES)
                for t in trials
            ]
            repetition = f" / run {matched.repetition + 1}" if plan.repetitions > 1 else ""
            if cells:
                yield _Row(f"{hop}{plan.tasks[matched.task].id}{repetition}", cells)
