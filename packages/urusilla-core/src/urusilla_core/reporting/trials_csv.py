"""One row a trial, in which no cell can be taken for a formula."""

import csv
import io

from urusilla_core.analysis.result import TrialResult
from urusilla_core.analysis.staging import Analysed
from urusilla_core.reporting.text import reply as reply_text
from urusilla_core.reporting.text import visible

CSV_FORMAT = "urusilla-lab-trials/1"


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
    jobs = (job for each in analysis.state.receivers for job in each.trials() if job.steps)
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
            reply and (reply_text(reply) if reply.actions else reply.text),
            result.teaching,
            result.complete,
            CSV_FORMAT,
            result.scored_by,
            trial.lost_at,
        ]
        writer.writerow(map(_cell, [*row.values(), *extra]))
    return out.getvalue().encode("utf-8-sig")  # the mark tells Excel that this is UTF-8
