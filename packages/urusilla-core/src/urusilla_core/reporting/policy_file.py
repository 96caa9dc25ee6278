"""A policy as the file that `audit` and `report` write."""

import textwrap

from urusilla_core.base.toml_file import table_lines
from urusilla_core.reporting.changes import describe
from urusilla_core.reporting.text import visible
from urusilla_core.runtime.policy.settings import POLICY_MARK, PolicySettings


def policy_file_text(reason: str, policy: PolicySettings, kept: PolicySettings) -> str:
    """`kept` are settings of the file that it replaces."""
    if (merged := policy.over(kept)) != policy:
        reason += f" Kept from the file that this replaced: {describe(merged.without(policy))}."
    comments = [f"# {line}" for line in textwrap.wrap(visible(reason), 98)]
    return "\n".join([POLICY_MARK, *comments, *table_lines(merged.as_data()), ""])
