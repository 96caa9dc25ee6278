"""What a study lacks for its run to become a Lab record. Preflight and `convert` both ask."""

from urusilla_core.base import downloads
from urusilla_core.lab.hops import has_lab_arms
from urusilla_core.study.plan import Plan
from urusilla_core.study.settings.tables import Operator


def lacking(plan: Plan, operator: Operator | None) -> list[str]:
    """Each is worded to follow "it needs", and says whether it can wait until after the run."""
    needs = []
    if plan.sender:
        needs.append("no `sender`, since a record vouches for exact Urusilla messages")
    if not has_lab_arms(plan):
        needs.append("the arms raw, json and urusilla on one model (no `formats` or [[models]])")
    if plan.teaching != "capsule":
        fetch = "" if downloads.CAPSULE.cached.exists() else " (after `urusilla-lab fetch`)"
        needs.append(f'teaching = "capsule"{fetch}')
    if operator is None:
        needs.append('an [operator] table with id = "your-name" (which can be added after the run)')
    return needs
