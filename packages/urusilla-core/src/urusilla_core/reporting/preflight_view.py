"""What an operator reads before approving."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from decimal import ROUND_CEILING

from urusilla_core.analysis.decision.standing import MOST_RISK
from urusilla_core.analysis.preflight.summary import Preflight
from urusilla_core.base.canonical import clip
from urusilla_core.formats.registry import LAB_BASELINES
from urusilla_core.reporting.blocks import (
    Block,
    Card,
    Facts,
    Next,
    Quote,
    Section,
    Table,
    Text,
    texts,
)
from urusilla_core.reporting.findings.explanations import TEACHING_KEY, arm_label, ceilings
from urusilla_core.reporting.text import amount, counted, listed, number, roughly
from urusilla_core.study.grading.graders import GRADERS
from urusilla_core.study.receipt import Receipt

_WHOLE, _START, _END, _AROUND = 1200, 400, 300, 120  # characters
_MOST_PLACES, _RARE = 3, 3
_WORD = re.compile(r"\w+")


def receipt_facts(receipt: Receipt) -> dict[str, str]:
    facts = {}
    endpoints = list(dict.fromkeys(receipt.endpoints))
    for index, endpoint in enumerate(endpoints, 1):
        key = f"key from ${endpoint.api_key_env}" if endpoint.api_key_env else "no key"
        label = f"Endpoint {index}" if len(endpoints) > 1 else "Endpoint"
        facts[label] = f"{endpoint.model} at {endpoint.base_url} ({key})"
    cost = (
        f", {amount(receipt.worst_case_cost, ROUND_CEILING)} {receipt.currency}"
        if receipt.worst_case_cost
        else ""
    )
    facts |= {
        "Teaching": "capsule (unsigned)" if receipt.teaching == "capsule" else "",
        "Tools shown": (
            f"{listed(receipt.tools_shown, 20)}. Their definitions are sent; none can run."
        )
        if receipt.tools_shown
        else "",
        "Call cap": f"{receipt.max_calls:,}",
        "Worst case": f"{receipt.worst_case_tokens:,} tokens{cost}",
        **ceilings(receipt.terms, receipt.currency),
        "Plan": receipt.plan_sha256,
    }
    return {label: value for label, value in facts.items() if value}


def blocks(summary: Preflight, folder: str) -> list[Block]:
    grader = GRADERS[summary.scored_by]
    subject = (
        f"Study {summary.study}: {summary.tasks:,} task(s), {len(summary.arms)} arms, "
        f"{summary.repetitions} repetition(s). The baseline is {summary.baseline}."
        + (f" Hops: {', '.join(summary.hops)}." if summary.hops else "")
    )
    seen = f"What the model sees for {grader.wording.sample} (plan.json holds all of it)"
    estimated = f"Input tokens, estimated with {summary.tokenizer or 'no tokenizer'}"
    sample = counted(summary.tasks, "task")
    if summary.conversations < summary.tasks:
        sample += f" from {counted(summary.conversations, 'conversation')}"
    return [
        Text(subject, "lead"),
        *([Text(grader.meaning)] if grader.meaning else []),
        Section(seen, list(_prompts(summary))),
        Section(estimated, list(_estimates(summary))),
        Section(f"What {sample} can show about success", list(_reach(summary))),
        *_approval(summary, folder),
    ]


def _approval(summary: Preflight, folder: str) -> Iterator[Block]:
    yield Facts(_likely(summary) | receipt_facts(summary))
    yield Text(
        "The worst case counts every byte as a token, and every retry and reply at its limit.",
        "note",
    )
    yield from texts(f"Since the last run: {change}." for change in summary.changes)
    yield from texts((f"Warning: {each}" for each in summary.warnings), "warning")
    if summary.preregistration:
        yield Text(f"Post {folder}/{summary.preregistration} before you run.")
    paid = []
    if new := ", or ".join(f"{n:,} through {name}" for name, n in summary.new_calls.items()):
        paid.append(f"New calls to pay for: {new}.")
    if summary.changes:
        paid.append("The costs above are for the whole study. Only the new calls are paid for.")
    yield Card("approval", [Text(f"Approval code: {summary.approval_code}", "lead"), *texts(paid)])
    adapter = min(summary.new_calls, key=summary.new_calls.__getitem__, default="NAME")
    command = f"run {shlex.quote(folder)} --adapter {adapter} --approve {summary.approval_code}"
    yield Next("Nothing was sent. To run", command)


def _likely(summary: Preflight) -> dict[str, str]:
    if summary.likely_tokens is None:
        return {}
    cost = (
        f", {amount(summary.likely_cost)} {summary.currency} at full prices"
        if summary.likely_cost
        else ""
    )
    less = ", or less if a candidate stops early" if summary.stop == "early" else ""
    return {"Likely cost": f"about {roughly(summary.likely_tokens)} tokens{cost}{less}"}


def _prompts(summary: Preflight) -> Iterator[Block]:
    if summary.system:
        yield Text("  system message, in every arm")
        yield Quote(clip(summary.system, _WHOLE))
    questions = [arm.first_prompt.get("message", "") for arm in summary.arms.values()]
    # Every model gets the same prompts.
    for name, arm in {name.partition("@")[0]: arm for name, arm in summary.arms.items()}.items():
        if arm.first_sender_prompt:
            yield Text(f"  {name}'s sender")
            yield Quote(clip(arm.first_sender_prompt, 4 * _WHOLE))
        taught = ", after its teaching" if arm.first_prompt_taught else ""
        lossy = f". It leaves out {listed(arm.leaves_out)}" if arm.leaves_out else ""
        yield Text(f"  {arm_label(name, arm.format)}{taught}{lossy}")
        yield Quote("\n".join(excerpt(part, questions) for part in arm.first_prompt.values()))
    if any(arm.first_prompt_taught for arm in summary.arms.values()):
        yield Text(TEACHING_KEY, "note")


def _estimates(summary: Preflight) -> Iterator[Block]:
    figures = {
        "System": "system_tokens",
        "Tools": "tool_tokens",
        "Teaching": "teaching_tokens",
        "Mean message": "message_tokens",
        "Contract": "contract_tokens",
        "Whole study": "input_tokens",
    }
    if not summary.tools_shown:
        del figures["Tools"]
    yield Table(
        ["Arm", *figures],
        [
            [name, *(number(getattr(arm, field)) for field in figures.values())]
            for name, arm in summary.arms.items()
        ],
    )
    for outlook in summary.comparisons.values():
        if (
            outlook.tokens_per_message is not None
            and summary.arms[outlook.candidate].teaching_tokens
        ):
            pays = f"pays off after {outlook.break_even_messages or 0:,} messages"
            yield Text(
                f"{outlook.candidate} against {outlook.baseline}: "
                f"{outlook.tokens_per_message:+,.1f} tokens a message, so teaching "
                f"{pays if outlook.pays_off else 'never pays off'}."
            )
    for hop, saving in summary.predicted_saving_percent.items():
        yield Text(f"Hop {hop}: adopting is predicted to save {saving:+,.1f}%, gates included.")
    if set(summary.routes) & set(LAB_BASELINES):
        routes = ", ".join(f"{count} as {name}" for name, count in summary.routes.items())
        yield Text(f"The adaptive route sends the Urusilla arm's tasks: {routes}.")


def _reach(summary: Preflight) -> Iterator[Block]:
    def tasks(count: int | None) -> str:
        return f"{count:,}" if count else "too many"

    yield Table(
        [
            "If both arms succeed",
            "Loss not ruled out",
            f"Tasks to rule out {100 * MOST_RISK:g} points",
            f"To rule out {summary.success_margin_points:g} (your margin)",
        ],
        [
            [
                f"{each.success_percent}% of the time",
                f"{-each.success_points_at_worst:.1f} points",
                tasks(each.tasks_for_switch_with_risk),
                tasks(each.tasks_for_switch),
            ]
            for each in summary.reach
        ],
    )
    yield Text(
        f"The smallest loss that this study could rule out is {summary.smallest_loss_points:.1f} "
        "points. A cheaper arm is recommended with a stated risk at 10 points, and outright at "
        "your margin. These counts get there four times in five, if the arms fail on unrelated "
        "tasks. Fewer do if they fail on the same ones.",
        "note",
    )


def excerpt(text: str, prompts: list[str]) -> str:
    """Shortens a prompt, and keeps what the question at the end of `prompts` asks about."""
    if len(text) <= _WHOLE:
        return text
    counts = Counter(_WORD.findall(text))
    endings = (each.rstrip().rpartition("\n")[2][-_END:] for each in prompts)
    # A question names its row by a word that the data seldom holds.
    asked = {word for each in endings for word in _WORD.findall(each) if 1 < counts[word] <= _RARE}
    hidden = (each for each in _WORD.finditer(text, _START, len(text) - _END) if each[0] in asked)
    places = sorted(hidden, key=lambda each: (counts[each[0]], -len(each[0])))[:_MOST_PLACES]
    spans = [(each.start() - _AROUND, each.end() + _AROUND) for each in places]
    shown, at = text[:_START], _START
    for start, end in sorted([*spans, (len(text) - _END, len(text))]):
        if start > at:
            shown += f" [{start - at:,} characters not shown] "
        shown, at = shown + text[max(start, at) : max(end, at)], max(end, at)
    return shown
