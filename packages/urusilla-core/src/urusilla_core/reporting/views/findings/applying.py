"""How to apply a study's winner in the app: the lines to paste."""

import json
from collections.abc import Iterator
from pathlib import Path
from string import Template

from urusilla_core.analysis.result import ArmResult, Result
from urusilla_core.base import files
from urusilla_core.formats.registry import AS_IS
from urusilla_core.reporting.text import listed
from urusilla_core.reporting.views.findings.decision import (
    safe_choice,
)
from urusilla_core.running import adapter
from urusilla_core.runtime.calls import UNNAMED

# In an adapter's package: the lines that apply a format with $arguments, and those for any $policy.
_FORMAT_LINES, _POLICY_LINES = "applying.txt", "applying-policy.txt"


def lines_to_paste(result: Result, policy_file: str | Path | None = None) -> list[str]:
    lines: list[str] = []
    for advice in result.each_recommendation() if result.traffic else ():
        if advice.arm and advice.arm != advice.baseline:
            own_file = policy_file if advice == result.recommendation else None
            lines += _lines(result, advice.arm, advice.baseline, own_file)
        if safe := safe_choice(result, advice):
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
