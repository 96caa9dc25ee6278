"""Turns the chosen calls into the rows of a task file."""

from random import Random

from urusilla_core.api.from_logs import selection
from urusilla_core.api.from_logs.selection import Chosen, Selection
from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.runtime.policy.settings import UNDER_EVERY_ARM, PolicySettings
from urusilla_core.study.tasks.task import MAX_FILE_BYTES
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.readers import Logs


def task_rows(found: Selection, rng: Random) -> list[tuple[Body, Chosen]]:
    grader = found.grader
    rows: dict[str, tuple[Body, Chosen]] = {}
    labels: dict[int, str] = {}
    for chosen in sorted(found.chosen, key=lambda each: each.is_guard):
        call, conversation, sent_before, label, *_ = chosen
        answer = grader.task_fields(call.request, call.response.message, rng)
        asked = grader.call_fields(call.request)
        if not canonical.is_json([answer, asked]):
            found.left_out["hold a value that JSON cannot, or are nested too deeply"] += 1
            continue
        # An id from the content stays the same when the log grows.
        digest = canonical.short(
            canonical.digest(asked if "tools" in asked else asked["messages"])
        )[:8]
        row: Body = {"id": f"call-{digest}"}
        if not answer or row["id"] in rows:
            found.left_out["gave nothing to ask about"] += 1
            continue
        if grader.sends_whole_call:
            row["conversation"] = labels.setdefault(conversation, label or f"conversation-{digest}")
        if sent_before is not None:
            row["sent_before"] = sent_before
        if call.agent != UNNAMED:
            row["agent"] = call.agent
        rows[row["id"]] = row | answer | asked, chosen
    return list(rows.values())


def note_what_is_cached(
    tasks: list[tuple[Body, Chosen]],
    not_yet_shipped: PolicySettings,
    arms: dict[str, PolicySettings],
    logs: Logs,
    meter: Meter,
) -> None:
    """Where a policy would make the cache hold more than it did in the logs."""
    rows = {chosen.position: row for row, chosen in tasks}
    if not_yet_shipped != PolicySettings():
        for at, held in selection.cached_under(not_yet_shipped, logs, meter, rows).items():
            rows[at]["sent_before"] = held
    for name, arm in arms.items():
        if any(each.move_lines or each.tool_order != "as-is" for each in arm.each()):
            moving = arm.only(("move_lines", *UNDER_EVERY_ARM)).over(not_yet_shipped)
            for at, held in selection.cached_under(moving, logs, meter, rows).items():
                rows[at].setdefault("sent_before_in", {})[name] = held


def as_lines(rows: list[Body]) -> str:
    return "".join(canonical.minified(row) + "\n" for row in rows)


def within_the_limit(text: str) -> str:
    if len(text.encode()) > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // files.MIB
        raise InputError(f"These tasks would take over {limit} MiB. Ask for fewer.")
    return text
