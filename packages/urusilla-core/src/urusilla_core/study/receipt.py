"""The receipt: what an approval approves. It is a function of the plan alone."""

from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from urusilla_core.base import canonical, files
from urusilla_core.base.files import Closed
from urusilla_core.study import bounds
from urusilla_core.study.plan import Plan, Terms, money
from urusilla_core.study.settings.tables import Teaching
from urusilla_core.study.stored_plan import StoredPlan

RECEIPT_FORMAT = "urusilla-lab-receipt/1"
RECEIPT_FILE = "receipt.json"


class Endpoint(Closed, frozen=True):
    model: str
    base_url: str
    api_key_env: str | None


class Receipt(Closed, frozen=True, omit_defaults=True):
    format: str
    study: str
    plan_sha256: str
    teaching: Teaching
    endpoints: tuple[Endpoint, ...]
    max_calls: int
    worst_case_calls: int
    worst_case_tokens: int
    worst_case_cost: str | None
    currency: str
    terms: Terms
    approval_code: str
    tools_shown: tuple[str, ...] = ()  # their definitions are sent, and none can run


def receipt_for(plan: Plan, plan_sha256: str) -> Receipt:
    worst = bounds.worst_case(plan)
    receipt = Receipt(
        format=RECEIPT_FORMAT,
        study=plan.id,
        plan_sha256=plan_sha256,
        teaching=plan.teaching,
        endpoints=_endpoints(plan),
        max_calls=call_cap(worst.calls, plan.terms),
        worst_case_calls=worst.calls,
        worst_case_tokens=worst.tokens,
        worst_case_cost=money(worst.cost) if plan.priced else None,
        currency=plan.currency,
        terms=plan.terms,
        approval_code="",
        tools_shown=tuple(plan.tools_shown),
    )
    return replace(receipt, approval_code=code_of(files.as_document(receipt)))


def _endpoints(plan: Plan) -> tuple[Endpoint, ...]:
    own, others = (
        [Endpoint(each.name, each.base_url, each.api_key_env) for each in models]
        for models in (plan.models, plan.other_models or ())
    )
    return (*own, *(each for each in dict.fromkeys(others) if each not in own))


def call_cap(worst_case_calls: int, terms: Terms) -> int:
    return min(worst_case_calls, terms.ceilings.max_calls or worst_case_calls)


def code_of(document: dict[str, Any]) -> str:
    return canonical.short(canonical.digest(document | {"approval_code": ""}))


class StoredReceipt(NamedTuple):
    receipt: Receipt
    document: dict[str, Any]

    def follows_from(self, stored: StoredPlan) -> bool:
        rebuilt = receipt_for(stored.plan, stored.sha256)
        return self.receipt == replace(rebuilt, approval_code=code_of(self.document))


def read_receipt(folder: Path) -> StoredReceipt:
    document = files.read_document(path := folder / RECEIPT_FILE, RECEIPT_FORMAT)
    return StoredReceipt(files.as_struct(document, Receipt, path), document)
