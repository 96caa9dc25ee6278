"""How a report names an arm. In a study of a log, what it changes comes before its id."""

from msgspec.structs import replace

from urusilla_core.analysis.result import Result
from urusilla_core.reporting.views.changes import describe, sentence
from urusilla_core.runtime.policy.settings import PolicySettings

_UNCHANGED = describe(PolicySettings())


def baseline_of(result: Result, name: str) -> str | None:
    model = result.arms[name].model
    advice = result.recommendations.get(model or "", result.recommendation)
    return advice.baseline if advice else None


def is_control(result: Result, name: str) -> bool:
    controls = (advice.control or "" for advice in result.each_recommendation())
    return name.partition("@")[0] in (each.partition("@")[0] for each in controls)


def change(result: Result, name: str) -> str:
    """As an instruction. Empty where the user chose the arm as a format, and so knows its name."""
    arm = result.arms[name]
    if not (policy := arm.policy):
        return ""
    if result.traffic and result.traffic.shipped:  # which every arm is priced with
        policy = policy.without(result.traffic.shipped)
    is_named = any(each.model for each in policy.each())
    if not is_named and arm.model != result.arms[baseline_of(result, name) or name].model:
        policy = replace(policy, model=result.model_of(name))
    return describe(policy)


def instruction(result: Result, name: str) -> str:
    words = change(result, name)
    return f"{sentence(words)} ({name})" if words else name


def named(result: Result, name: str, *, starts_sentence: bool = False) -> str:
    if not (words := change(result, name)):
        return name
    noun = "what you send today" if words == _UNCHANGED else f"the change to {words}"
    return f"{sentence(noun) if starts_sentence else noun} ({name})"
