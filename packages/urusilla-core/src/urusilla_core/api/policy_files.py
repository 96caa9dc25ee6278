"""Writes the policy that an audit or a study advises."""

import codecs
import itertools
import logging
import textwrap
from pathlib import Path

from msgspec.structs import replace

from urusilla_core.analysis.result import Result
from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.base.toml_file import TomlFile, table_lines
from urusilla_core.formats.registry import AS_IS
from urusilla_core.reporting.text import visible
from urusilla_core.reporting.views import audit_screen
from urusilla_core.reporting.views.changes import only_in
from urusilla_core.reporting.views.findings import safeguards
from urusilla_core.reporting.views.findings.decision import decisions, needs_another_endpoint
from urusilla_core.runtime.policy.settings import (
    NEED_NO_STUDY,
    POLICY_MARK,
    UNDER_EVERY_ARM,
    PolicySettings,
)
from urusilla_core.study.plan import Plan
from urusilla_core.traffic.audit.result import Audit

_logger = logging.getLogger("urusilla_core")


def write_advice(audit: Audit, name: str, path: Path) -> None:
    """On top of the file's own settings, if the logs show a policy in use."""
    advised, replaced = audit.policies[name].as_policy(), settings_in(path)
    kept = outside = PolicySettings()
    if audit.applied:
        kept = replace(replaced, otherwise=None)
        outside = (replaced.otherwise or outside) if audit.applied.is_a_rollout else kept
    _write(path, replaced, audit_screen.case_for(audit, name), advised, kept, advised.over(outside))


def write_winner(result: Result, plan: Plan, path: Path) -> None:
    """The recommended arm's policy as TOML, under the decision that it rests on."""
    advice, decision = result.recommendation, decisions(result)[0]
    if not (advice and advice.arm and advice.arm != advice.baseline):
        raise InputError(
            f"No policy was written, since the study advises no change. {decision.headline}"
        )
    if not result.arms[advice.arm].policy:
        raise InputError("Only a study that `init --from` wrote has policies. No file was written.")
    policy = plan.policy_of(plan.arm_named(advice.arm))
    if needs_another_endpoint(plan, advice) and policy == PolicySettings(AS_IS):
        raise InputError(
            f"No policy was written, since {result.model_of(advice.arm)} is at another endpoint. "
            "Change the model in your app."
        )
    said = " ".join([decision.headline, *safeguards.warnings(result), *decision.warnings])
    if needs_another_endpoint(plan, advice):
        said += f" Also point your app at {result.model_of(advice.arm)}, which no policy can do."
    kept = _kept(replaced := settings_in(path), plan)
    _write(path, replaced, said, policy, kept, plan.shipped.over(kept))


def _kept(replaced: PolicySettings, plan: Plan) -> PolicySettings:
    """Of the file that a winner replaces: what the study was run on top of, or says nothing of."""
    if plan.traffic and plan.traffic.had_a_policy:
        whole, before = replace(replaced, otherwise=None), replaced.otherwise or PolicySettings()
        is_this_studys = any(plan.policy_of(arm).over(before) == whole for arm in plan.arms)
        return before if is_this_studys else whole
    agent = plan.traffic and plan.traffic.only_agent
    others = {name: own for name, own in replaced.agents.items() if agent and name != agent}
    return PolicySettings(agents=others).over(replaced.only((*NEED_NO_STUDY, *UNDER_EVERY_ARM)))


def _write(
    path: Path,
    replaced: PolicySettings,
    reason: str,
    policy: PolicySettings,
    kept: PolicySettings,
    on_both_sides: PolicySettings,
) -> None:
    """`kept` are settings of the file that it replaces. A rollout must not take `on_both_sides`
    from the conversations outside its share, or it would raise their bill and credit the policy.
    """
    merged = replace(policy.over(kept), otherwise=None)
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
    if copy := _keep_a_copy(path, text := "\n".join([*lines, ""])):
        _logger.warning("%s", visible(f"The earlier {path} is kept as {copy}."))
    files.write(path, text, is_private=False)
    if gone:
        warning = (
            f"Warning: {path} will no longer {gone}. If your app relies on that, its bill may "
            "rise. The old settings are at the file's end. To add to them instead, make this "
            "advice from a log that was recorded with them on."
        )
        _logger.warning("%s", visible(warning))


def settings_in(path: Path) -> PolicySettings:
    """Of a file that is about to be replaced. Only a readable policy that we wrote ever is."""
    if not (path.exists() and files.read_bytes(path).strip()):
        return PolicySettings()
    if not files.read_bytes(path).removeprefix(codecs.BOM_UTF8).startswith(POLICY_MARK.encode()):
        raise InputError(f"{path} is some other file, and was left as it is. Name a new path.")
    try:
        return TomlFile(path).convert(PolicySettings).with_files_read(path.parent)
    except InputError as error:
        raise InputError(
            f"{error} The file was left as it is. Correct it, or name a new path."
        ) from None


def _keep_a_copy(path: Path, new_text: str) -> Path | None:
    """Its comments and its layout may be the user's own work."""
    if not path.exists() or (old := files.read_bytes(path)) in (b"", new_text.encode()):
        return None
    copies = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    files.write(copy := next(each for each in copies if not each.exists()), old)
    return copy
