"""A plan with the digests of its file. They are taken over the document, never over the struct."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from urusilla_core.base import canonical, compat, files
from urusilla_core.base.errors import InputError
from urusilla_core.study.plan import PLAN_FILE, PLAN_FORMAT, Plan

PLAN_FORMATS = (PLAN_FORMAT, compat.FIRST_PLAN_FORMAT)
_ITEMS_AT_ONCE = 200


@dataclass(frozen=True)
class StoredPlan:
    path: Path
    plan: Plan
    sha256: str
    revision: str  # names a run: plans that differ only in their terms go on in the same journal
    terms: dict[str, Any]  # as stored
    file_sha256: str | None = None

    def unchanged_bytes(self) -> bytes:
        """Read again, since a large plan is too big to keep twice."""
        data = files.read_bytes(self.path)
        if canonical.sha256(data) != self.file_sha256:
            raise InputError(f"{self.path} changed just now. Give the command again.")
        return data

    def document(self) -> dict[str, Any]:
        document: dict[str, Any] = canonical.parse(files.as_text(self.unchanged_bytes(), self.path))
        return document

    def sha256_under(self, terms: dict[str, Any]) -> str:
        if terms == self.terms:
            return self.sha256
        return canonical.digest(self.document() | {"terms": terms})


def read_plan(folder: Path) -> StoredPlan:
    path = folder / PLAN_FILE
    file_sha256 = canonical.sha256(files.read_bytes(path))
    document = files.read_document(path, *PLAN_FORMATS)
    try:
        plan = as_plan(document)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not a valid {document['format']}: {error}.") from None
    for place in loose_ends(plan):
        raise InputError(f"{path} was changed: its {place} no longer fits the rest.")
    return replace(_stored(path, plan, document), file_sha256=file_sha256)


def as_plan(document: dict[str, Any]) -> Plan:
    """Raises msgspec.ValidationError."""
    plan = msgspec.convert(compat.lift_plan(document), Plan)
    if not plan.traffic or any(task.has_prose for task in plan.tasks):
        return plan
    tasks = (  # earlier plans did not mark them
        msgspec.structs.replace(task, has_prose=plan.grader.has_prose(task.turns[0].expected))
        if task.turns
        else task
        for task in plan.tasks
    )
    return msgspec.structs.replace(plan, tasks=tuple(tasks))


def as_stored(plan: Plan) -> dict[str, Any]:
    """The document of its file. Its tasks stay structs, since a copy would be as large again."""
    document: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(plan, tasks=()))
    rules = compat.rules_as_stored(document["rules"], is_of_a_log=bool(plan.traffic))
    return document | {"rules": rules, "tasks": plan.tasks}


def unwritten(folder: Path, plan: Plan) -> StoredPlan:
    """A new plan, with the digests that it will have once it is written."""
    return _stored(folder / PLAN_FILE, plan, as_stored(plan))


def _stored(path: Path, plan: Plan, document: dict[str, Any]) -> StoredPlan:
    # Canonical JSON, hashed piece by piece so that the tasks are spelled once for both digests.
    whole, revision = hashlib.sha256(), hashlib.sha256()
    for index, key in enumerate(sorted(document)):
        name = f"{',' if index else '{'}{canonical.dumps(key)}:".encode()
        for digest in (whole, revision):
            digest.update(name)
        if key == "terms":
            whole.update(canonical.dumps(document[key]).encode())
            revision.update(compat.NO_TERMS)
            continue
        for piece in map(str.encode, _spelled(document[key])):
            whole.update(piece)
            revision.update(piece)
    for digest in (whole, revision):
        digest.update(b"}")
    sha256, name_of_run = f"sha256:{whole.hexdigest()}", canonical.short(revision.hexdigest())
    return StoredPlan(path, plan, sha256, name_of_run, document["terms"])


def _spelled(value: Any) -> Iterator[str]:
    """Canonical JSON in pieces, so that a long list is never in memory a second time."""
    if not (value and isinstance(value, list | tuple)):
        yield canonical.dumps(value)
        return
    for at in range(0, len(value), _ITEMS_AT_ONCE):
        items = canonical.dumps(msgspec.to_builtins(value[at : at + _ITEMS_AT_ONCE]))
        yield ("," if at else "[") + items[1:-1]
    yield "]"


def loose_ends(plan: Plan) -> Iterator[str]:
    """The places where a stored plan points at something that it does not hold."""
    renderings, names = plan.renderings.keys(), {arm.name for arm in plan.arms}
    order = sorted(plan.first_order)
    if not (
        plan.models
        and len(names) == len(plan.arms)
        and {plan.baseline} <= set(order) <= renderings
        and all(0 <= arm.model < len(plan.models) for arm in plan.arms)
        and all(arm.fallback in (None, *renderings) for arm in plan.arms)
        and all(set(pair) <= names for pair in plan.comparisons)
        and all(
            sorted(arm.rendering for arm in plan.arms_of(receiver)) == order
            for receiver in range(len(plan.models))
        )
    ):
        yield "arms"
    if len(plan.hops or plan.model_ids or "1") != len(plan.models):
        yield "models"
    if not plan.tasks or plan.repetitions < 1:
        yield "tasks"
    if not plan.sender and any(each.sender_teaching for each in plan.renderings.values()):
        yield "sender"
    shapes = {rendering.reply for rendering in plan.renderings.values()}
    for index, contract in enumerate(plan.contracts):
        if not shapes <= contract.lines.keys():
            yield f"contracts[{index}]"
    callees, tasks = range(len(plan.callees)), plan.with_guards
    if (judge := plan.judge) and not (
        judge.callee in callees and all(0 <= pair.task < len(tasks) for pair in judge.test)
    ):
        yield "judge"
    for index, task in enumerate(tasks):
        if not all(each in callees for each in task.callees.values()):
            yield f"tasks[{index}]"
        whole = (
            0 <= turn.contract < len(plan.contracts) and turn.messages.keys() == renderings
            for turn in task.turns
        )
        has_history = task.history.keys() == renderings and all(task.history.values())
        offers = task.offers.items()
        if not all(
            n in renderings and 0 <= at < len(plan.renderings[n].offers) for n, at in offers
        ):
            yield f"tasks[{index}]"
        if (task.history or task.ends_in_prompt) and not has_history:
            yield f"tasks[{index}]"
        if not (task.turns and (task.route is None or task.route in renderings) and all(whole)):
            yield f"tasks[{index}]"
