"""Nothing is imported, built or sent until the receipt matches the files and is approved."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from urusilla_core import canonical, pipeline
from urusilla_core.errors import GateClosed, InputError
from urusilla_core.journal.entries import Approval, Basis
from urusilla_core.journal.folder import has_run
from urusilla_core.revisions.earlier import earlier_runs
from urusilla_core.settings import study_file
from urusilla_core.settings.tables import Settings
from urusilla_core.study.inputs import terms_of
from urusilla_core.study.plan import PLAN_FILE, Plan
from urusilla_core.study.receipt import RECEIPT_FILE, Receipt, StoredReceipt, read_receipt
from urusilla_core.study.stored_plan import StoredPlan, read_plan


@dataclass(frozen=True)
class Approved:
    folder: Path
    stored: StoredPlan
    receipt: StoredReceipt
    approval: Approval
    shared_ceilings: Path | None


def _why_stale(folder: Path, settings: Settings, stored: StoredPlan) -> str | None:
    """A plan is rendered afresh before its first run. After that only its inputs must be the same,
    so that a run can go on although a format or this package has been upgraded."""
    plan, edited = stored.plan, f"{folder} has changed since preflight"
    runs = () if plan.inputs_sha256 else earlier_runs(folder).runs
    if any(r.stored.revision == stored.revision and pipeline.is_untouched(folder, r) for r in runs):
        return None if plan.terms == terms_of(folder, settings) else edited
    inputs = pipeline.load(folder)
    if not plan.inputs_sha256:
        fresh = pipeline.freeze(inputs, plan.rules).plan
        return None if pipeline.is_same_study(plan, fresh) else edited
    if has_run(folder, stored) and plan.inputs_sha256 == inputs.sha256():
        return None if plan.terms == inputs.terms else edited
    if (fresh := pipeline.freeze(inputs).plan) == plan:
        return None
    if fresh.inputs_sha256 == plan.inputs_sha256 and (name := _rendered_otherwise(plan, fresh)):
        return (
            f"the {name} arm's messages no longer come out as in {PLAN_FILE}. Its format may have "
            "been upgraded. If this happens again, make its render() give the same text each time"
        )
    return edited


def _rendered_otherwise(stored: Plan, fresh: Plan) -> str | None:
    olds, news = ([turn for task in plan.tasks for turn in task.turns] for plan in (stored, fresh))
    for old, new in zip(olds, news, strict=False):
        for name, text in new.messages.items():
            if old.messages.get(name) != text:
                return name
    return None


def open_gate(
    path: str | Path, code: str | None, ask: Callable[[Receipt], str] | None = None
) -> Approved:
    folder = study_file.study_folder(path)
    again = f"Nothing was sent. Run `urusilla-lab preflight {folder}` and approve its code."
    settings = study_file.load_settings(folder)
    if not (folder / RECEIPT_FILE).exists():
        pipeline.freeze(pipeline.load(folder))  # a fault in the study is the better thing to report
        raise GateClosed(f"{folder} has no {RECEIPT_FILE}. {again}")
    try:
        stored_receipt, stored = read_receipt(folder), read_plan(folder)
    except InputError as error:
        raise GateClosed(f"{error} {again}") from None
    receipt = stored_receipt.receipt
    if stored.sha256 != receipt.plan_sha256:
        raise GateClosed(f"{folder / PLAN_FILE} is not the plan that the receipt names. {again}")
    if cause := _why_stale(folder, settings, stored):
        raise GateClosed(f"The receipt is stale: {cause}. {again}")
    if not stored_receipt.follows_from(stored):
        raise GateClosed(f"{folder / RECEIPT_FILE} was edited after preflight. {again}")

    basis: Basis = "standing-policy"
    if code is None and ask:
        code, basis = ask(receipt), "interactive-approval"
    if not isinstance(code, str) or not code.strip():
        raise GateClosed(
            "The run is not approved. Nothing was sent. Read what `urusilla-lab preflight "
            f"{folder}` prints, then pass its code with --approve (`approve=` in Python)."
        )
    if code.strip() != receipt.approval_code:
        raise GateClosed(f"That is not this receipt's approval code. {again}")
    approval = Approval(receipt.approval_code, basis, canonical.digest(stored_receipt.document))
    shared_ceilings = study_file.shared_ceilings_path(folder, settings)
    return Approved(folder, stored, stored_receipt, approval, shared_ceilings)
