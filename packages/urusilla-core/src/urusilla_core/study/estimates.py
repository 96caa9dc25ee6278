"""What the frozen inputs imply before anything is spent."""

import math
from collections import Counter
from statistics import NormalDist
from typing import Any

from urusilla_core.errors import InputError
from urusilla_core.study import prompts, tokens
from urusilla_core.study.plan import Plan
from urusilla_core.study.settings import Model
from urusilla_core.study.task import BASELINES

# Other tokenizers count more than o200k_base: SmolLM2 counts the Capsule 15% higher.
_TOKENIZER_HEADROOM = 1.25


def pairs(arms: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each candidate with each baseline."""
    return [(arm, baseline) for arm in arms for baseline in BASELINES if arm != baseline]


def tasks_for_a_saving(margin_points: float) -> int:
    """The fewest tasks that can show non-inferior success, when every trial succeeds."""
    margin = margin_points / 100
    return math.ceil(NormalDist().inv_cdf(0.95) ** 2 * (1 - margin) / margin)


def arm_estimates(plan: Plan, arm: str, count: tokens.Counter | None) -> dict[str, Any]:
    first = plan.tasks[0]
    sample = prompts.task_prompts(plan, first, prompts.sent_format(first, arm))[0]
    shown = {
        "first_prompt": {part.role: part.text for part in sample if part.role != "teaching"},
        "first_prompt_taught": sample[0].role == "teaching",
    }
    figures = ("system", "teaching", "message", "contract", "input")
    if count is None:
        return shown | {f"{name}_tokens": None for name in figures}
    by_role: Counter[str] = Counter()
    total = messages = 0
    for task in plan.tasks:
        turns = prompts.task_prompts(plan, task, prompts.sent_format(task, arm))
        total += prompts.input_size(plan, turns, count)
        messages += len(turns)
        for part in (part for prompt in turns for part in prompt):
            by_role[part.role] += count(part.text)
    total *= plan.repetitions * len(plan.models)
    for hop in plan.hops if arm == "urusilla" else ():
        total += prompts.input_size(plan, prompts.negotiation_prompts(plan, hop), count)
    return shown | {
        "system_tokens": count(plan.system),
        "teaching_tokens": round(by_role["teaching"] / len(plan.tasks), 1),
        "message_tokens": round(by_role["message"] / messages, 1),
        "contract_tokens": round(by_role["contract"] / len(plan.tasks), 1),
        "input_tokens": total,
    }


def outlook(candidate: dict[str, Any], baseline: dict[str, Any]) -> dict[str, Any]:
    """The difference per message, and when teaching would pay off on one agent."""
    if candidate["message_tokens"] is None:
        return dict.fromkeys(("tokens_per_message", "pays_off", "break_even_messages"))
    difference = candidate["message_tokens"] - baseline["message_tokens"]
    # Teaching is resent with the history, so m messages cost m*T and save d*m*(m+1)/2.
    break_even = 2 * candidate["teaching_tokens"] / -difference if difference < 0 else None
    return {
        "tokens_per_message": round(difference, 1),
        "pays_off": break_even is not None,
        "break_even_messages": None if break_even is None else max(1, math.floor(break_even)),
    }


def check_context(plan: Plan, count: tokens.Counter | None) -> list[str]:
    """Refuse a prompt that cannot fit. Returns warnings about those that might not."""
    measure = count or tokens.pieces

    def length(turns: list[prompts.Prompt]) -> int:
        return measure(plan.system) + sum(prompts.size(prompt, measure) for prompt in turns)

    longest = max(
        (length(turns), len(turns) + plan.repairs, f"the {arm} arm of task {task.id!r}")
        for task in plan.tasks
        for arm in plan.arms
        for turns in [prompts.task_prompts(plan, task, prompts.sent_format(task, arm))]
    )
    checks = [(model, *longest) for model in plan.models]
    for hop in plan.hops:
        turns = prompts.negotiation_prompts(plan, hop)
        checks.append((hop.model, length(turns), len(turns), f"the gates of hop {hop.id!r}"))
    return list(dict.fromkeys(warning for each in checks if (warning := _check_fit(plan, *each))))


def _check_fit(plan: Plan, model: Model, size: int, replies: int, what: str) -> str | None:
    limit, output = model.context_tokens, model.max_output_tokens
    if limit is None:
        return "`context_tokens` is not set, so no prompt was checked against the context."
    if size + output > limit:
        remedy = 'use teaching = "primer"' if plan.teaching == "capsule" else "shorten the task"
        raise InputError(
            f"study.toml: {what} needs about {size:,} tokens and {output:,} for the reply, over "
            f"`context_tokens` = {limit:,}. Choose a model with a longer context, or {remedy}."
        )
    if size * _TOKENIZER_HEADROOM + output * replies > limit:
        return f"With long replies or another tokenizer, {what} may not fit the context."
    return None
