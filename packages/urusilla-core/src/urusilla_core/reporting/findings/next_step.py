"""The command that follows each outcome of a study."""

from urusilla_core.analysis.result import Result
from urusilla_core.reporting.findings.summary import rounded_up

_UNDECIDED = {
    "no-candidate": "add an arm to `formats`",
    "no-usage": "set an endpoint that reports usage",
    "message-not-tested": "use tasks whose answers depend on the data",
}


def next_step(result: Result, study: str = "STUDY", policy_file: str | None = None) -> str:
    advices = result.each_recommendation()
    if not result.complete:
        return (
            f"Next, to go on: urusilla-lab run {study} --adapter "
            f"{','.join(result.adapters if result.hops else result.adapters[:1])}"
        )
    if result.hops or not advices:
        return f"Next, to check this run: urusilla-lab verify {study}"
    advice = advices[0]
    if advice.action == "undecided":
        more = rounded_up(advice.tasks_needed - result.tasks) if advice.tasks_needed else None
        if result.traffic and advice.undecided_because not in _UNDECIDED:
            command = f"init {study} --from LOG --add {more or result.tasks}"
            return f"Next, to add tasks from your log: urusilla-lab {command}"
        edit = _UNDECIDED.get(advice.undecided_because or "", "add tasks")
        return f"Next, {edit}, and run: urusilla-lab preflight {study}"
    if advice.action == "keep":
        return (
            "Next, to try another arm, add it to study.toml and run: urusilla-lab preflight "
            f"{study}"
        )
    if not result.traffic:
        return f"Next, to check this run before you switch: urusilla-lab verify {study}"
    if policy_file and result.arms[advice.arm or ""].model != result.arms[advice.baseline].model:
        return (
            "Next, record your app on each model, with each conversation's outcome, as "
            "docs/compare.md shows. Then: urusilla-lab compare BEFORE AFTER --price … "
            "--price-after …"
        )
    if policy_file:
        return (
            "Next, try it on a tenth of your users: pass share=0.1 to with_policy, and record each "
            "conversation with its outcome, as docs/compare.md shows. Then: urusilla-lab compare "
            "LOG"
        )
    return f"Next, to write the policy: urusilla-lab report {study} --policy policy.toml"
