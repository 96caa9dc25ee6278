"""Assembles prompts from a plan's frozen pieces."""

from collections.abc import Iterable
from typing import NamedTuple

from urusilla_core.study.plan import Hop, Plan, PlannedTask, Question
from urusilla_core.study.tokens import Counter

SEPARATOR = "\n\n"


class Part(NamedTuple):
    role: str  # teaching, message, contract, negotiation, repair or reply
    text: str


Prompt = tuple[Part, ...]


def joined(prompt: Prompt) -> str:
    return SEPARATOR.join(part.text for part in prompt)


def size(prompt: Iterable[Part], count: Counter) -> int:
    return sum(count(part.text) for part in prompt)


def sent_format(task: PlannedTask, arm: str) -> str:
    return task.route if arm == "urusilla" else arm


def reply_format(plan: Plan, form: str) -> str:
    return form if plan.replies == "own-format" and form in ("raw", "urusilla") else "json"


def _teaching(plan: Plan) -> Prompt:
    return (Part("teaching", plan.teaching_text),) if plan.teaching_text else ()


def task_prompts(plan: Plan, task: PlannedTask, form: str) -> list[Prompt]:
    """One prompt a turn. Teaching goes in once, and a contract again only when it changes."""
    prompts = []
    contract = None
    for turn in task.turns:
        prompt = _teaching(plan) if form == "urusilla" and contract is None else ()
        prompt += (Part("message", turn.messages[form]),)
        if turn.contract != contract:
            contract = turn.contract
            prompt += (Part("contract", plan.contracts[contract].lines[reply_format(plan, form)]),)
        prompts.append(prompt)
    return prompts


def question_prompt(question: Question) -> Prompt:
    return (Part("negotiation", question.text),)


def offer_prompt(plan: Plan, hop: Hop) -> Prompt:
    return (*_teaching(plan), Part("negotiation", hop.envelope), *question_prompt(hop.reach))


def negotiation_prompts(plan: Plan, hop: Hop) -> list[Prompt]:
    """The longest conversation that a hop can hold outside its tasks."""
    choice = max(hop.choice_after_pass, hop.choice_after_failure, key=lambda each: len(each.text))
    questions = (hop.verdicts, hop.reconstruction, choice, hop.retransmission)
    return [offer_prompt(plan, hop), *(question_prompt(each) for each in questions if each)]


def input_size(plan: Plan, prompts: list[Prompt], count: Counter) -> int:
    """All that one agent reads, with earlier prompts charged again and replies left out."""
    context, total = count(plan.system), 0
    for prompt in prompts:
        context += size(prompt, count)
        total += context
    return total
