"""Nothing is imported, built or sent until the receipt matches the files and is approved."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from urusilla_core.errors import GateClosed, InputError
from urusilla_core.journal.entries import Approval, Basis
from urusilla_core.study import study_file
from urusilla_core.study.freeze import freeze
from urusilla_core.study.plan import PLAN_FILE, Plan, digest_of, read_plan
from urusilla_core.study.receipt import RECEIPT_FILE, Receipt, read_receipt, receipt_for


@dataclass(frozen=True)
class Approved:
    folder: Path
    plan: Plan
    receipt: Receipt
    approval: Approval
    shared_ceilings: Path | None


def open_gate(
    path: str | Path, code: str | None, ask: Callable[[Receipt], str] | None = None
) -> Approved:
    """Recomputes plan and receipt from the study's files, and trusts nothing that was stored."""
    folder = study_file.study_folder(path)
    again = f"Nothing was sent. Run `urusilla-lab preflight {folder}` and approve its code."
    frozen = freeze(folder)
    plan, shared = frozen.plan, study_file.shared_ceilings_path(folder, frozen.settings)
    del frozen  # the unrendered tasks are as large as the plan
    if not (folder / RECEIPT_FILE).exists():
        raise GateClosed(f"{folder} has no {RECEIPT_FILE}. {again}")
    try:
        stored_receipt, stored_plan = read_receipt(folder), digest_of(read_plan(folder))
    except InputError as error:
        raise GateClosed(f"{error} {again}") from None
    receipt = receipt_for(plan)
    if stored_plan != stored_receipt.plan_sha256:
        raise GateClosed(f"{folder / PLAN_FILE} is not the plan that the receipt names. {again}")
    if stored_plan != receipt.plan_sha256:
        raise GateClosed(f"The receipt is stale: {folder} has changed since preflight. {again}")
    if digest_of(stored_receipt) != digest_of(receipt):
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
    approval = Approval(receipt.approval_code, basis, digest_of(receipt))
    return Approved(folder, plan, receipt, approval, shared)
