"""Preflight: what a study would send and cost, worked out offline."""

import contextlib
from collections import Counter
from pathlib import Path

from msgspec.structs import asdict, replace

from urusilla_core.analysis.preflight import estimates, warnings
from urusilla_core.analysis.preflight.new_calls import new_work
from urusilla_core.analysis.preflight.summary import PREFLIGHT_FORMAT, Preflight
from urusilla_core.analysis.safeguards import prose_percent
from urusilla_core.base import files, tokens
from urusilla_core.base.errors import InputError
from urusilla_core.running.extension import Extension
from urusilla_core.running.gate import is_same_study, with_the_objective_of
from urusilla_core.running.journal.folder import has_run, run_folders
from urusilla_core.study import controls
from urusilla_core.study.estimate_file import write_estimates
from urusilla_core.study.plan import PLAN_FILE, PLAN_FORMAT, Plan, money
from urusilla_core.study.receipt import RECEIPT_FILE, Receipt, read_receipt, receipt_for
from urusilla_core.study.stored_plan import StoredPlan, as_stored, read_plan, unwritten


def preflight(folder: Path, adapters: list[str], extension: Extension) -> Preflight:
    inputs = extension.load(folder)
    plan, doubts = extension.freeze(inputs)
    if not inputs.settings.objective:
        plan = _as_it_has_run(folder, plan)
    notes = [*warnings.fairness_warnings(doubts), *warnings.task_warnings(inputs)]
    if plan.controls and plan.grader.sends_whole_call and not controls.can_bite(inputs.calls):
        inputs.refuse(
            "no-facts would show no harm here, so the run could not decide: the calls differ in no "
            "tool's result and no user's or peer's message. Remove it from `formats`."
        )
    own_keys = extension.preflight_keys(plan, inputs.settings)
    del inputs  # the unrendered tasks are as large as the plan
    tokenizer = tokens.counter()
    texts = [text for turn in plan.turns() for text in turn.messages.values()]
    counts: dict[str, int] = {}
    with contextlib.ExitStack() as meanwhile:
        if tokenizer:
            counts = meanwhile.enter_context(tokenizer.counting(texts))
        kept = _unchanged_first_format(folder, plan)
        stored = kept[0] if kept else unwritten(folder, plan)
        plan = stored.plan
        receipt = kept[1] if kept else receipt_for(plan, stored.sha256)
    count = tokens.remembering(tokenizer, counts) if tokenizer else None
    notes += estimates.check_context(plan, count)
    notes += warnings.plan_warnings(plan, receipt)
    if count is None:
        notes.append("No tokenizer is cached, so estimates are unknown: run `urusilla-lab fetch`.")
    arms = {arm.name: estimates.arm_estimate(plan, arm, count) for arm in plan.arms}
    likely = estimates.likely_spend(plan, arms, count) if count else None
    loss, reach = estimates.smallest_loss(plan), estimates.reach(plan)
    notes += warnings.too_few_conversations(plan, loss, reach[0])
    work = new_work(folder, stored, adapters)

    if not kept:
        files.write_json(folder / PLAN_FILE, as_stored(plan))
        files.write_json(folder / RECEIPT_FILE, receipt)
        extension.write_preregistration(folder, plan, receipt)
    write_estimates(folder, counts)
    in_urusilla = [arm for arm in plan.arms_of(0) if plan.renderings[arm.rendering].is_urusilla]
    return Preflight(
        **asdict(replace(receipt, format=PREFLIGHT_FORMAT)),
        tasks=len(plan.tasks),
        conversations=len(set(plan.units())),
        repetitions=plan.repetitions,
        system=estimates.shared_system(plan),
        tokenizer=tokens.TOKENIZER if count else None,
        baseline=plan.baseline,
        scored_by=plan.grader.name,
        arms=arms,
        routes=dict(Counter(t.rendering_for(arm) for arm in in_urusilla[:1] for t in plan.tasks)),
        comparisons={
            "_vs_".join(pair): estimates.outlook(arms, *pair) for pair in plan.comparisons
        },
        success_margin_points=plan.scoring.success_margin,
        reach=reach,
        smallest_loss_points=loss,
        stop=plan.rules.stop,
        likely_tokens=likely.tokens if likely else None,
        likely_cost=money(round(likely.cost, 6)) if likely and plan.priced else None,
        new_calls=work.calls,
        changes=work.changes,
        shared_calls=sum(len(task.unchanged) for task in plan.tasks) * plan.repetitions,
        guard_tasks=len(plan.guard_tasks or ()),
        judge=plan.callees[plan.judge.callee].name if plan.judge else None,
        prose_percent=round(prose_percent(plan), 1) if plan.traffic else None,
        **own_keys,
        warnings=[
            *warnings.safeguard_warnings(plan),
            *notes,
            *warnings.ceiling_warnings(receipt),
            *extension.warnings(plan),
            *warnings.sender_warnings(plan),
            *work.warnings,
        ],
    )


def _as_it_has_run(folder: Path, plan: Plan) -> Plan:
    with contextlib.suppress(InputError):
        if run_folders(folder) and has_run(folder, stored := read_plan(folder)):
            return with_the_objective_of(stored.plan, plan)
    return plan


def _unchanged_first_format(folder: Path, plan: Plan) -> tuple[StoredPlan, Receipt] | None:
    """A study that the first release ran keeps its plan and its code until it is edited."""
    with contextlib.suppress(InputError):
        if run_folders(folder) and (stored := read_plan(folder)).plan.format != PLAN_FORMAT:
            receipt = read_receipt(folder)
            is_sound = has_run(folder, stored) and receipt.follows_from(stored)
            if is_sound and is_same_study(stored.plan, plan):
                return stored, receipt.receipt
    return None
