"""The receipt: what an approval approves. It is a function of the plan alone."""

from pathlib import Path

from msgspec.structs import replace

from urusilla_core import canonical, files
from urusilla_core.study import bounds
from urusilla_core.study.plan import Plan, Terms, digest_of, money
from urusilla_core.study.settings import Closed, Teaching

RECEIPT_FORMAT = "urusilla-lab-receipt/1"
RECEIPT_FILE = "receipt.json"


class Endpoint(Closed, frozen=True):
    model: str
    base_url: str
    api_key_env: str | None


class Receipt(Closed, frozen=True):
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


def receipt_for(plan: Plan) -> Receipt:
    worst = bounds.worst_case(plan)
    receipt = Receipt(
        format=RECEIPT_FORMAT,
        study=plan.id,
        plan_sha256=digest_of(plan),
        teaching=plan.teaching,
        endpoints=tuple(Endpoint(m.name, m.base_url, m.api_key_env) for m in plan.models),
        max_calls=min(worst.calls, plan.terms.ceilings.max_calls or worst.calls),
        worst_case_calls=worst.calls,
        worst_case_tokens=worst.tokens,
        worst_case_cost=money(worst.cost) if plan.priced else None,
        currency=plan.currency,
        terms=plan.terms,
        approval_code="",
    )
    return replace(receipt, approval_code=canonical.short(digest_of(receipt)))


def read_receipt(folder: Path) -> Receipt:
    return files.read_stored(folder / RECEIPT_FILE, Receipt, RECEIPT_FORMAT)
