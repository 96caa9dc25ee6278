"""What an operator reads before approving."""

import shlex
from decimal import ROUND_CEILING

from urusilla_core.analysis.decision.standing import MOST_RISK
from urusilla_core.analysis.preflight.summary import Preflight
from urusilla_core.base.canonical import clip
from urusilla_core.formats.registry import LAB_BASELINES
from urusilla_core.reporting import text
from urusilla_core.reporting.excerpt import excerpt
from urusilla_core.reporting.findings.explanations import TEACHING_KEY, arm_label
from urusilla_core.reporting.findings.summary import amount, counted, listed, number, roughly
from urusilla_core.reporting.terminal import Terminal
from urusilla_core.study.grading.graders import GRADERS
from urusilla_core.study.receipt import Receipt
from urusilla_core.study.settings.tables import Ceilings

_SAMPLE_CHARACTERS = 1200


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
        "Ceiling": text.ceilings(receipt.terms.ceilings, receipt.currency),
        "Shared ceiling": text.ceilings(
            receipt.terms.shared_ceilings or Ceilings(), receipt.currency
        ),
        "Plan": receipt.plan_sha256,
    }
    return {label: value for label, value in facts.items() if value}


def show(out: Terminal, summary: Preflight, folder: str) -> None:
    out.say(
        f"Study {summary.study}: {summary.tasks:,} task(s), {len(summary.arms)} arms, "
        f"{summary.repetitions} repetition(s). The baseline is {summary.baseline}."
        + (f" Hops: {', '.join(summary.hops)}." if summary.hops else ""),
        "bold",
    )
    if method := GRADERS[summary.scored_by].meaning:
        out.prose(method)
    _show_prompts(out, summary)
    _show_estimates(out, summary)
    _show_reach(out, summary)
    out.facts(_likely(summary) | receipt_facts(summary))
    out.prose(
        "The worst case counts every byte as a token, and every retry and reply at its limit.",
        "dim",
    )
    for change in summary.changes:
        out.say(f"Since the last run: {change}.")
    for warning in summary.warnings:
        out.prose(f"Warning: {warning}", "yellow")
    if summary.preregistration:
        out.say(f"Post {folder}/{summary.preregistration} before you run.")
    out.say(f"\nApproval code: {summary.approval_code}", "bold")
    if new := ", or ".join(f"{n:,} through {name}" for name, n in summary.new_calls.items()):
        out.say(f"New calls to pay for: {new}.")
    if summary.changes:
        out.say("The costs above are for the whole study. Only the new calls are paid for.")
    adapter = min(summary.new_calls, key=summary.new_calls.__getitem__, default="NAME")
    command = f"run {shlex.quote(folder)} --adapter {adapter} --approve {summary.approval_code}"
    out.say(f"Nothing was sent. To run: urusilla-lab {command}")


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


def _show_prompts(out: Terminal, summary: Preflight) -> None:
    which = "one task" if GRADERS[summary.scored_by].replays_calls else "the first task"
    out.say(f"\nWhat the model sees for {which} (plan.json holds all of it)", "bold")
    if summary.system:
        out.say("  system message, in every arm")
        out.quote(clip(summary.system, _SAMPLE_CHARACTERS))
    questions = [arm.first_prompt.get("message", "") for arm in summary.arms.values()]
    # Every model gets the same prompts.
    for name, arm in {name.partition("@")[0]: arm for name, arm in summary.arms.items()}.items():
        if arm.first_sender_prompt:
            out.say(f"  {name}'s sender")
            out.quote(clip(arm.first_sender_prompt, 4 * _SAMPLE_CHARACTERS))
        taught = ", after its teaching" if arm.first_prompt_taught else ""
        lossy = f". It leaves out {listed(arm.leaves_out)}" if arm.leaves_out else ""
        out.prose(f"  {arm_label(name, arm.format)}{taught}{lossy}")
        out.quote("\n".join(excerpt(part, questions) for part in arm.first_prompt.values()))
    if any(arm.first_prompt_taught for arm in summary.arms.values()):
        out.prose(TEACHING_KEY, "dim")


def _show_estimates(out: Terminal, summary: Preflight) -> None:
    out.say(f"\nInput tokens, estimated with {summary.tokenizer or 'no tokenizer'}", "bold")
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
    out.table(
        ["Arm", *figures],
        (
            [name, *(number(getattr(arm, field)) for field in figures.values())]
            for name, arm in summary.arms.items()
        ),
    )
    for outlook in summary.comparisons.values():
        if (
            outlook.tokens_per_message is not None
            and summary.arms[outlook.candidate].teaching_tokens
        ):
            pays = f"pays off after {outlook.break_even_messages or 0:,} messages"
            out.say(
                f"{outlook.candidate} against {outlook.baseline}: "
                f"{outlook.tokens_per_message:+,.1f} tokens a message, so teaching "
                f"{pays if outlook.pays_off else 'never pays off'}."
            )
    for hop, saving in summary.predicted_saving_percent.items():
        out.say(f"Hop {hop}: adopting is predicted to save {saving:+,.1f}%, gates included.")
    if set(summary.routes) & set(LAB_BASELINES):
        routes = ", ".join(f"{count} as {name}" for name, count in summary.routes.items())
        out.say(f"The adaptive route sends the Urusilla arm's tasks: {routes}.")


def _show_reach(out: Terminal, summary: Preflight) -> None:
    def tasks(count: int | None) -> str:
        return f"{count:,}" if count else "too many"

    sample = counted(summary.tasks, "task")
    if summary.conversations < summary.tasks:
        sample += f" from {counted(summary.conversations, 'conversation')}"
    out.say(f"\nWhat {sample} can show about success", "bold")
    out.table(
        [
            "If both arms succeed",
            "Loss not ruled out",
            f"Tasks to rule out {100 * MOST_RISK:g} points",
            f"To rule out {summary.success_margin_points:g} (your margin)",
        ],
        (
            [
                f"{each.success_percent}% of the time",
                f"{-each.success_points_at_worst:.1f} points",
                tasks(each.tasks_for_switch_with_risk),
                tasks(each.tasks_for_switch),
            ]
            for each in summary.reach
        ),
    )
    out.prose(
        f"The smallest loss that this study could rule out is {summary.smallest_loss_points:.1f} "
        "points. A cheaper arm is recommended with a stated risk at 10 points, and outright at "
        "your margin. These counts get there four times in five, if the arms fail on unrelated "
        "tasks. Fewer do if they fail on the same ones.",
        "dim",
    )
    out.say()
