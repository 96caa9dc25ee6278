"""Turns the chosen calls into the rows of a task file."""

from collections.abc import Iterable
from random import Random

import msgspec

from urusilla_core.api.from_logs.selection import Chosen, Selection
from urusilla_core.base import canonical, files
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Body
from urusilla_core.chat.billing import Bill
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.runtime.policy.policy import policy_from
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.cache_use import cache_key
from urusilla_core.study.tasks.task import MAX_FILE_BYTES, CacheUse
from urusilla_core.traffic.counting import Meter
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.priced import priced_calls
from urusilla_core.traffic.readers import Logs
from urusilla_core.traffic.stream import Stream

# Rewriting every call of a longer conversation for each arm would take minutes.
_MOST_MESSAGES = 200


def task_rows(found: Selection, rng: Random) -> list[tuple[Body, Chosen]]:
    grader = found.grader
    rows: dict[str, tuple[Body, Chosen]] = {}
    labels: dict[int, str] = {}
    for chosen in sorted(found.chosen, key=lambda each: each.is_guard):
        call, conversation, next_calls, label, *_ = chosen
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
        if grader.sends_whole_call and call.response.tool_calls and next_calls:
            later = [
                {"name": each.name, "arguments": each.parsed_arguments()} for each in next_calls
            ]
            if canonical.is_json(later):
                answer["next_calls"] = later
        if call.agent != UNNAMED:
            row["agent"] = call.agent
        rows[row["id"]] = row | answer | asked, chosen
    return list(rows.values())


def note_the_cache(
    tasks: list[tuple[Body, Chosen]],
    not_yet_shipped: PolicySettings,
    arms: Iterable[PolicySettings],
    logs: Logs,
    meter: Meter,
) -> None:
    """Gives each task what the audit prices as read and written: as logged, and under each arm."""
    rows, baseline = {chosen.position: row for row, chosen in tasks}, PolicySettings()
    unchanged = cache_key(baseline)
    policies = {cache_key(arm): arm.over(not_yet_shipped) for arm in (baseline, *arms)}
    streams = {key: (Stream(meter), policy_from(p)) for key, p in policies.items() if p != baseline}
    for position, priced in enumerate(priced_calls(logs, meter, PriceList())):
        bills = {unchanged: priced.bill} if position in rows else {}
        is_long = len(priced.call.request.messages) > _MOST_MESSAGES
        for key, (stream, policy) in streams.items():
            if key == unchanged or not is_long:
                moved, reach = stream.send_under(priced, policy)
                if position in rows:
                    bills[key] = moved.rebilled(stream.layout.ends, reach)
        if any(each.cached or each.written for each in bills.values()):
            uses = {key: _use_of(bill, bills[unchanged]) for key, bill in bills.items()}
            stored = msgspec.to_builtins(uses)
            rows[position] |= {"cache": stored.pop(unchanged), "cache_under": stored}


def _use_of(bill: Bill[float], baseline: Bill[float]) -> CacheUse:
    read, written = (
        round(min((n or 0) / (bill.prompt or 1), 1), 3) for n in (bill.cached, bill.written)
    )
    is_for_an_hour = 2 * (bill.written_for_an_hour or 0) > (bill.written or 0)
    size = min(max(bill.prompt / (baseline.prompt or 1), 0), 1000)
    return CacheUse(read, written, is_for_an_hour, round(size, 3))


def as_lines(rows: list[Body]) -> str:
    return "".join(canonical.minified(row) + "\n" for row in rows)


def within_the_limit(text: str) -> str:
    if len(text.encode()) > MAX_FILE_BYTES:
        limit = MAX_FILE_BYTES // files.MIB
        raise InputError(f"These tasks would take over {limit} MiB. Ask for fewer.")
    return text
