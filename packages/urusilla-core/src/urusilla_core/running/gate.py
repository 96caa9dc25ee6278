"""Nothing is imported, built or sent until the receipt matches the files and is approved."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.base.errors import GateClosed, InputError
from urusilla_core.running.extension import Extension
from urusilla_core.running.journal.entries import Approval, Basis
from urusilla_core.running.journal.folder import has_run
from urusilla_core.study.inputs import terms_of
from urusilla_core.study.plan import PLAN_FILE, Plan, PlannedTurn
from urusilla_core.study.receipt import RECEIPT_FILE, Receipt, StoredReceipt, read_receipt
from urusilla_core.study.settings.study_file import study_folder
from urusilla_core.study.stored_plan import StoredPlan, read_plan


def why_stale(study: Path, stored: StoredPlan, extension: Extension) -> str | None:
    """Ceilings and pace are left aside, since they may change while a run goes on.

    A plan is rendered afresh before its first run. After that only its inputs must be the same,
    so that a run can go on although a format or this package has been upgraded.
    """
    plan, edited = stored.plan, f"{study} has changed since preflight"
    inputs, has_begun = extension.load(study), has_run(study, stored)
    if has_begun and plan.inputs_sha256 == inputs.sha256():
        return None
    fresh = replace(extension.freeze(inputs).plan, terms=plan.terms)
    if not inputs.settings.objective:
        fresh = with_the_objective_of(plan, fresh)
    if not plan.inputs_sha256:  # the first release kept no digest of them
        is_unchanged = is_same_study(plan, _as_first_read(plan, fresh) if has_begun else fresh)
        return None if is_unchanged else edited
    if fresh == plan:
        return None
    if fresh.inputs_sha256 != plan.inputs_sha256:
        return edited
    if name := _rendered_otherwise(plan, fresh):
        return (
            f"the {name} arm's messages no longer come out as in {PLAN_FILE}. Its format may have "
            "been upgraded. If this happens again, make its render() give the same text each time"
        )
    return f"this release plans the study otherwise than the one that wrote {PLAN_FILE}"


def _rendered_otherwise(stored: Plan, fresh: Plan) -> str | None:
    for old, new in zip(stored.turns(), fresh.turns(), strict=False):
        for name, text in new.messages.items():
            if old.messages.get(name) != text:
                return name
    return None


def with_the_objective_of(stored: Plan, fresh: Plan) -> Plan:
    """A study that was approved with another default keeps it until the study is edited."""
    if stored.inputs_sha256 not in ("", fresh.inputs_sha256):
        return fresh
    return replace(fresh, rules=replace(fresh.rules, objective=stored.rules.objective))


def is_same_study(stored: Plan, fresh: Plan) -> bool:
    """For a format-1 plan, which holds no digest of its inputs. Our own words may differ."""
    ours = ("format", "inputs_sha256", "tasks_sha256", "repair_text", "violation_words")
    if len(fresh.tasks) != len(stored.tasks):
        return False
    tasks = tuple(  # a lifted plan's fingerprints are only worked out from its messages
        replace(new, fingerprint=old.fingerprint)
        for old, new in zip(stored.tasks, fresh.tasks, strict=True)
    )
    if replace(fresh, tasks=tasks, **{name: getattr(stored, name) for name in ours}) != stored:
        return False
    # In Python, true equals 1.
    return canonical.same(*([task.answer_keys() for task in p.tasks] for p in (stored, fresh)))


def _as_first_read(stored: Plan, fresh: Plan) -> Plan:
    """`fresh`, without what today's readers mend in unchanged files.

    They read a cell of Python data as data, and merge contracts that gave their answers away.
    """

    def unquoted(text: str) -> str:
        return re.sub(r"""[\s"'\\]""", "", text).casefold()

    def turn_as_read(old: PlannedTurn, new: PlannedTurn) -> PlannedTurn:
        was, now = old.messages["json"], new.messages.get("json", "")
        if was != now and unquoted(was) == unquoted(now):
            new = replace(new, messages=old.messages)
        return replace(new, contract=old.contract) if are_merged else new

    if [len(task.turns) for task in stored.tasks] != [len(task.turns) for task in fresh.tasks]:
        return fresh
    are_merged = len(fresh.contracts) < len(stored.contracts)
    tasks = tuple(
        replace(new, turns=tuple(map(turn_as_read, old.turns, new.turns)))
        for old, new in zip(stored.tasks, fresh.tasks, strict=True)
    )
    return replace(fresh, tasks=tasks, contracts=(stored if are_merged else fresh).contracts)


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
    folder = study_folder(path)
    again = f"Nothing was sent. Run `urusilla-lab preflight {folder}` and approve its code."
    settings = extension.settings(folder)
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
    shared_ceilings = settings.limits.shared_file(folder)
    return Approved(folder, stored, stored_receipt, approval, shared_ceilings, extension)
