"""Freezes a study, writes its receipt and says what a run would cost. Wholly offline."""

from collections import Counter
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from urusilla_core import files
from urusilla_core.study import estimates, matching, tokens
from urusilla_core.study.bounds import Spend
from urusilla_core.study.estimate_file import write_estimates
from urusilla_core.study.freeze import Frozen, freeze
from urusilla_core.study.plan import PLAN_FILE, Plan
from urusilla_core.study.preregistration import PREREGISTRATION_FILE, preregistration
from urusilla_core.study.receipt import RECEIPT_FILE, Receipt, receipt_for

PREFLIGHT_FORMAT = "urusilla-lab-preflight/1"
_MANY_CALLS = 200


def preflight(folder: Path) -> dict[str, Any]:
    frozen = freeze(folder)
    plan, warnings = frozen.plan, _task_warnings(frozen)
    del frozen  # the unrendered tasks are as large as the plan
    counts: dict[str, int] = {}
    if count := tokens.counter():
        turns = (turn for task in plan.tasks for turn in task.turns)
        counts = tokens.count_all(
            count, [text for turn in turns for text in turn.messages.values()]
        )
        count = tokens.remembering(count, counts)
    warnings += estimates.check_context(plan, count)
    receipt = receipt_for(plan)
    arms = {arm: estimates.arm_estimates(plan, arm, count) for arm in plan.arms}
    needed = estimates.tasks_for_a_saving(plan.scoring.success_margin)
    if not plan.retries and receipt.max_calls >= _MANY_CALLS:
        warnings.append("With `retries` = 0, each rate limit or server error costs a trial.")
    if count is None:
        warnings.append(
            "No tokenizer is cached, so estimates are unknown: run `urusilla-lab fetch`."
        )

    files.write_json(folder / PLAN_FILE, plan)
    files.write_json(folder / RECEIPT_FILE, receipt)
    write_estimates(folder, counts)
    if plan.lab and plan.operator:
        text = preregistration(plan, plan.lab, plan.operator, receipt)
        files.write(folder / PREREGISTRATION_FILE, text)
    summary: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(receipt))
    return summary | {
        "format": PREFLIGHT_FORMAT,
        "tasks": len(plan.tasks),
        "repetitions": plan.repetitions,
        "hops": [hop.id for hop in plan.hops],
        "predicted_saving_percent": {hop.id: hop.utility for hop in plan.hops},
        "system": plan.system,
        "teaching_bytes": len(plan.teaching_text.encode()),
        "tokenizer": tokens.TOKENIZER if count else None,
        "arms": arms,
        "routes": dict(Counter(task.route for task in plan.tasks)),
        "comparisons": {
            f"{arm}_vs_{baseline}": estimates.outlook(arms[arm], arms[baseline])
            for arm, baseline in estimates.pairs(plan.arms)
        },
        "tasks_for_a_saving": needed,
        "large_enough": len(plan.tasks) >= needed,
        "preregistration": PREREGISTRATION_FILE if plan.lab else None,
        "warnings": warnings + _ceiling_warnings(receipt) + _hop_warnings(plan),
    }


def _task_warnings(frozen: Frozen) -> list[str]:
    tasks, asked = frozen.task_set.tasks, frozen.settings.task_count
    warnings = list(frozen.task_set.notes)
    if asked and asked > len(tasks):
        warnings.append(f"`task_count` is {asked:,}, but there are only {len(tasks):,} task(s).")
    turns = [(task.id, turn) for task in tasks for turn in task.turns]
    authored = [] if frozen.settings.tasks.startswith("builtin:") else turns
    doubts = (
        f"The {arm} arm of task {name!r} {doubt}."
        for name, turn in authored
        for arm, text in turn.brief.authored.items()
        for doubt in matching.doubts(text, turn.brief)
    )
    essays = (
        f"Task {name!r} expects several lines of text, which must match exactly. To pick the "
        "answer out of them, set `expected_pattern` under [columns]."
        for name, turn in turns
        if isinstance(answer := turn.expected.get("answer"), str) and "\n" in answer
    )
    return [*warnings, *islice(doubts, 3), *islice(essays, 1)]


def _ceiling_warnings(receipt: Receipt) -> list[str]:
    cost = Decimal(receipt.worst_case_cost or 0)
    worst = (
        Spend(calls=receipt.worst_case_calls),
        Spend(tokens=receipt.worst_case_tokens),
        Spend(cost=cost),
    )
    terms = receipt.terms
    return [
        f"The {name} {crossed} is below the worst case, so the run may stop early."
        for name, limit in (("ceiling", terms.ceilings), ("shared ceiling", terms.shared_ceilings))
        for spend in worst
        if limit and (crossed := spend.crosses(limit))
    ]


def _hop_warnings(plan: Plan) -> list[str]:
    if not plan.lab or not plan.hops:
        return []
    warnings = [
        f"Hop {hop.id!r} cannot adopt: its predicted saving of {hop.utility}% is below "
        f"`utility_threshold` = {plan.lab.utility_threshold}. The chain will end there."
        for hop in plan.hops
        if hop.utility < plan.lab.utility_threshold
    ][:1]
    if not plan.lab.allow_adoption:
        warnings.append("`allow_adoption` is false, so every receiver declines or falls back.")
    elif len(plan.hops) > 1 and not plan.lab.allow_retransmission:
        warnings.append("`allow_retransmission` is false, so only the first hop can run.")
    if plan.teaching != "capsule":
        warnings.append('Only a run with teaching = "capsule" converts to Lab records.')
    return warnings
