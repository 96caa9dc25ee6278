"""How to apply a study's winner in the app: the lines to paste, and the policy file."""

import json
from collections.abc import Iterator
from pathlib import Path
from string import Template

from msgspec.structs import replace

from urusilla_core.analysis.result import ArmResult, Result
from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.formats.registry import AS_IS
from urusilla_core.reporting.findings import safeguards
from urusilla_core.reporting.findings.decision import decisions, needs_another_endpoint, safe_choice
from urusilla_core.reporting.policy_file import write
from urusilla_core.reporting.text import listed
from urusilla_core.running import adapter
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.runtime.policy.policy import settings_in
from urusilla_core.runtime.policy.settings import NEED_NO_STUDY, PolicySettings
from urusilla_core.study.plan import Plan

# In an adapter's package: the lines that apply a format with $arguments, and those for any $policy.
_FORMAT_LINES, _POLICY_LINES = "applying.txt", "applying-policy.txt"


def lines_to_paste(result: Result, policy_file: str | Path | None = None) -> list[str]:
    lines: list[str] = []
    for advice in result.each_recommendation() if result.traffic else ():
        if advice.arm and advice.arm != advice.baseline:
            own_file = policy_file if advice == result.recommendation else None
            lines += _lines(result, advice.arm, advice.baseline, own_file)
        if safe := safe_choice(advice):
            lines += [
                f"# Or {safe}, with less risk.",
                *_lines(result, safe, advice.baseline, None),
            ]
    return lines


def _lines(
    result: Result, name: str, baseline: str, policy_file: str | Path | None
) -> Iterator[str]:
    assert result.traffic
    arm, traffic, installed = result.arms[name], result.traffic, sorted(adapter.installed())
    whom = " ".join(listed([each for each in traffic.agents if each != UNNAMED]).split())
    yield f"# For {whom or 'the agents in the log'}{f', on {arm.model}' if arm.model else ''}:"
    policies = arm.policy.each() if arm.policy else []
    if arm.model != result.arms[baseline].model and not any(each.model for each in policies):
        yield f"# Change the model to {' '.join(result.model_of(name).split())}."
    if arm.format == AS_IS and not arm.losses and all(p.is_only_a_format for p in policies):
        return
    file, values = _usage(arm, policy_file)
    is_known = traffic.framework in installed
    for framework in [traffic.framework] if is_known else installed:
        if usage := adapter.packaged_file(framework, file):
            if not is_known:
                yield f"# With {framework}:"
            yield from Template(files.read_text(usage)).safe_substitute(values).splitlines()
    if "policy" in values and not is_known:
        yield "# With any other SDK, on each request:"
        yield f"body = {values['policy']}.apply(body)"


def _usage(arm: ArmResult, policy_file: str | Path | None) -> tuple[str, dict[str, str]]:
    if policy_file:
        return _POLICY_LINES, {"policy": f"Policy.load({json.dumps(str(policy_file))})"}
    if arm.policy and not arm.policy.is_only_a_format:
        settings = ", ".join(f"{name}={value!r}" for name, value in arm.policy.as_data().items())
        return _POLICY_LINES, {"policy": f"Policy({settings})"}
    arguments = [json.dumps(arm.format)]
    if arm.dropped_fields:
        arguments.append(f"drop={list(arm.dropped_fields)!r}")
    if arm.own_teaching is not None:
        arguments.append(f"teaching={arm.own_teaching!r}")
    return _FORMAT_LINES, {"arguments": ", ".join(arguments)}


def write_policy(result: Result, plan: Plan, path: Path) -> None:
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
    kept = _kept(settings_in(path), plan)
    write(path, said, policy, kept, plan.shipped.over(kept))


def _kept(replaced: PolicySettings, plan: Plan) -> PolicySettings:
    """Of the file that a winner replaces: what the study was run on top of, or says nothing of."""
    if plan.traffic and plan.traffic.had_a_policy:
        whole, before = replace(replaced, otherwise=None), replaced.otherwise or PolicySettings()
        is_this_studys = any(plan.policy_of(arm).over(before) == whole for arm in plan.arms)
        return before if is_this_studys else whole
    agent = plan.traffic and plan.traffic.only_agent
    others = {name: own for name, own in replaced.agents.items() if agent and name != agent}
    return PolicySettings(agents=others).over(replaced.only(NEED_NO_STUDY))
