"""Nothing is imported, built or sent until the receipt matches the files and is approved."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from urusilla_core import canonical
from urusilla_core.errors import GateClosed, InputError
from urusilla_core.running.extension import Extension
from urusilla_core.running.journal.entries import Approval, Basis
from urusilla_core.running.staleness import why_stale
from urusilla_core.study.inputs import terms_of
from urusilla_core.study.plan import PLAN_FILE
from urusilla_core.study.receipt import RECEIPT_FILE, Receipt, StoredReceipt, read_receipt
from urusilla_core.study.settings import study_file
from urusilla_core.study.stored_plan import StoredPlan, read_plan


@dataclass(frozen=True)
class Approved:
    folder: Path
    stored: StoredPlan
    receipt: StoredReceipt
    approval: Approval
    shared_ceilings: Path | None
    extension: Extension


def open_gate(
    path: str | Path,
    extension: Extension,
    code: str | None,
    ask: Callable[[Receipt], str] | None = None,
) -> Approved:
    folder = study_file.study_folder(path)
    again = f"Nothing was sent. Run `urusilla-lab preflight {folder}` and approve its code."
    settings = study_file.load_settings(folder)
    if not (folder / RECEIPT_FILE).exists():
        # A fault in the study is the better thing to report.
        extension.freeze(extension.load(folder))
        raise GateClosed(f"{folder} has no {RECEIPT_FILE}. {again}")
    try:
        stored_receipt, stored = read_receipt(folder), read_plan(folder)
    except InputError as error:
        raise GateClosed(f"{error} {again}") from None
    receipt = stored_receipt.receipt
    if stored.sha256 != receipt.plan_sha256:
        raise GateClosed(f"{folder / PLAN_FILE} is not the plan that the receipt names. {again}")
    cause = why_stale(folder, stored, extension)
    if not cause and stored.plan.terms != terms_of(folder, settings):
        cause = f"{folder} has changed since preflight"
    if cause:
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
    return Approved(folder, stored, stored_receipt, approval, shared_ceilings, extension)
