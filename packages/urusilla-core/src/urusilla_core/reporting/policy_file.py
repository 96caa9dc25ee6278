"""A policy as the file that `audit` and `report` write."""

import logging
import textwrap
from pathlib import Path

from msgspec.structs import replace

from urusilla_core.base import files
from urusilla_core.base.toml_file import table_lines
from urusilla_core.reporting.changes import only_in
from urusilla_core.reporting.text import visible
from urusilla_core.runtime.policy.policy import settings_in
from urusilla_core.runtime.policy.settings import POLICY_MARK, PolicySettings

AS_A_POLICY = "as a policy file, with which urusilla-lab edits requests inside your Python app"
_logger = logging.getLogger("urusilla_core")


def write(
    path: Path,
    reason: str,
    policy: PolicySettings,
    kept: PolicySettings,
    on_both_sides: PolicySettings,
) -> None:
    """`kept` are settings of the file that it replaces. A rollout must not take `on_both_sides`
    from the conversations outside its share, or it would raise their bill and credit the policy.
    """
    replaced, merged = settings_in(path), replace(policy.over(kept), otherwise=None)
    if still_there := only_in(merged, policy):
        reason += f" Kept from the file that this replaced: {still_there}."
    if on_both_sides not in (merged, PolicySettings()):
        merged = replace(merged, otherwise=on_both_sides)
        reason += " In a rollout, conversations outside the share get what is under [otherwise]."
    lines = [POLICY_MARK, *(f"# {line}" for line in textwrap.wrap(visible(reason), 98))]
    lines += table_lines(merged.as_data())
    if gone := only_in(replaced, merged):
        old = table_lines(replaced.as_data())
        lines += ["", "# The file that this replaced:", *(f"# {line}" for line in old)]
    files.export(path, "\n".join([*lines, ""]), POLICY_MARK.encode())
    if gone:
        warning = (
            f"Warning: {path} will no longer {gone}. If your app relies on that, its bill may "
            "rise. The old settings are at the file's end. To add to them instead, make this "
            "advice from a log that was recorded with them on."
        )
        _logger.warning("%s", visible(warning))
