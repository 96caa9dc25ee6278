"""Self-contained HTML pages."""

import base64
import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from urusilla_core.analysis import summary
from urusilla_core.analysis.analysed import Analysed
from urusilla_core.analysis.ledger import CATEGORIES, tokens_of
from urusilla_core.analysis.result import Result
from urusilla_core.conversation.replay import Job
from urusilla_core.presentation import tables, text

MARK = b"urusilla-lab-page/"  # in every page's head
MAX_LISTED_SETS = 1000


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
    environment.globals.update(
        summary=summary, tables=tables, text=text, script=script, script_hash=script_hash
    )
    return environment


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(**context)


def report_page(analysis: Analysed) -> str:
    result = analysis.result
    rows = [] if result.sealed else list(islice(_rows(analysis), MAX_LISTED_SETS + 1))
    return render(
        "report.html",
        result=result,
        plan=analysis.run.plan,
        rows=rows[:MAX_LISTED_SETS],
        more_rows=len(rows) > MAX_LISTED_SETS,
        **_chart_context(result),
    )


@dataclass(frozen=True)
class _LogAxis:
    """Arms can differ a hundredfold, and their intervals are ratios."""

    low: int  # powers of ten
    high: int

    def place(self, value: float) -> str:
        share = (math.log10(max(value, 1)) - self.low) / (self.high - self.low)
        return f"{min(max(share, 0), 1):.2%}"

    def ticks(self) -> dict[int, str]:
        powers = range(self.low, self.high + 1)
        return {10**n: f"{10 ** (n % 3)}{('', 'k', 'M', 'G')[n // 3]}" for n in powers}


def _cost_axis(result: Result) -> _LogAxis:
    arms = result.arms.values()
    costs = [arm.tokens_per_safe_task for arm in arms if arm.tokens_per_safe_task] or [1]
    ends = [*costs, *(end for arm in arms for end in arm.tokens_per_safe_task_interval or ())]
    # A very wide interval runs off the edge, rather than squeeze every other.
    least, most = max(min(ends), min(costs) / 10, 1), min(max(ends), max(costs) * 10)
    low = min(math.floor(math.log10(least)), 10)
    return _LogAxis(low, min(max(math.ceil(math.log10(most)), low + 1), 11))


def _chart_context(result: Result) -> dict[str, Any]:
    arms = result.arms.values()
    return {
        "axis": _cost_axis(result),
        "ledger_scale": max([1, *(arm.total_tokens or 0 for arm in arms)]),
        "categories": [
            (index, name)
            for index, name in enumerate(CATEGORIES)
            if any(arm.ledger.get(name) != 0 for arm in arms)
        ],
    }


@dataclass(frozen=True)
class _Cell:
    job: Job[Any]
    outcome: str
    reason: str | None
    tokens: int | None


def _rows(analysis: Analysed) -> Iterator[tuple[str, list[_Cell]]]:
    plan, order = analysis.run.plan, list(analysis.result.arms)
    for receiver in analysis.state.receivers:
        hop = f"{receiver.hop_id} / " if receiver.hop_id else ""
        for job in (each for each in receiver.side_jobs() if each.steps):
            reason = job.outcome.reason if job.outcome else None
            yield job.key.replace("/", " / "), [_Cell(job, "protocol", reason, tokens_of(job))]
        for matched in receiver.sets:
            cells = [
                _Cell(
                    trial,
                    trial.outcome.grade if trial.outcome else "unfinished",
                    trial.outcome.reason if trial.outcome else None,
                    tokens_of(trial),
                )
                for trial in sorted(matched.trials, key=lambda each: order.index(each.arm))
                if trial.steps
            ]
            repetition = f" / run {matched.repetition + 1}" if plan.repetitions > 1 else ""
            if cells:
                yield f"{hop}{plan.tasks[matched.task].id}{repetition}", cells
