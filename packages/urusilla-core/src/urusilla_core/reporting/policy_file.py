"""A policy as the file that `audit` and `report` write."""

import textwrap

from msgspec.structs import replace

from urusilla_core.base.toml_file import table_lines
from urusilla_core.reporting.changes import describe
from urusilla_core.reporting.text import visible
from urusilla_core.runtime.policy.settings import POLICY_MARK, PolicySettings

AS_A_POLICY = "as a policy file, with which urusilla-lab edits requests inside your Python app"


def policy_file_text(
    reason: str, policy: PolicySettings, kept: PolicySettings, on_both_sides: PolicySettings
) -> str:
    """`kept` are settings of the file that it replaces. A rollout must not take `on_both_sides`
    from the conversations outside its share, or it would raise their bill and credit the policy.
    """
    merged = replace(policy.over(kept), otherwise=None)
    if merged != policy:
        reason += f" Kept from the file that this replaced: {describe(merged.without(policy))}."
    if on_both_sides not in (merged, PolicySettings()):
        merged = replace(merged, otherwise=on_both_sides)
        reason += " In a rollout, conversations outside the share get what is under [otherwise]."
    comments = [f"# {line}" for line in textwrap.wrap(visible(reason), 98)]
    return "\n".join([POLICY_MARK, *comments, *table_lines(merged.as_data()), ""])
