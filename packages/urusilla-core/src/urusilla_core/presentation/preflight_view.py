"""What an operator reads before approving."""

import shlex
from typing import Any

import msgspec

from urusilla_core.analysis.summary import number
from urusilla_core.canonical import clip
from urusilla_core.presentation import text
from urusilla_core.presentation.terminal import Terminal
from urusilla_core.study.receipt import Receipt
from urusilla_core.study.settings import Ceilings

_SAMPLE_CHARACTERS = 1200


def receipt_facts(receipt: Receipt) -> dict[str, str]:
    facts = {}
    endpoints = list(dict.fromkeys(receipt.endpoints))
    for index, endpoint in enumerate(endpoints, 1):
        key = f"key from ${endpoint.api_key_env}" if endpoint.api_key_env else "no key"
        label = f"Endpoint {index}" if len(endpoints) > 1 else "Endpoint"
        facts[label] = f"{endpoint.model} at {endpoint.base_url} ({key})"
    cost = f", {receipt.worst_case_cost} {receipt.currency}" if receipt.worst_case_cost else ""
    facts |= {
        "Teaching": "capsule (unsigned)" if receipt.teaching == "capsule" else receipt.teaching,
        "Call cap": f"{receipt.max_calls:,}",
        "Worst case": f"{receipt.worst_case_tokens:,} tokens{cost}",
        "Ceiling": text.ceilings(receipt.terms.ceilings, receipt.currency),
        "Shared ceiling": text.ceilings(
            receipt.terms.shared_ceilings or Ceilings(), receipt.currency
        ),
        "Plan": receipt.plan_sha256,
    }
    return {label: value for label, value in facts.items() if value}


def show(out: Terminal, summary: dict[str, Any], folder: str) -> None:
    arms = summary["arms"]
    out.say(
        f"Study {summary['study']}: {summary['tasks']:,} task(s), {len(arms)} arms, "
        f"{summary['repetitions']} repetition(s)"
        + (f", hops {', '.join(summary['hops'])}" if summary["hops"] else ""),
        "bold",
    )
    out.say("\nWhat the model sees for the first task (plan.json holds all of it)", "bold")
    out.say("  system message, in every arm")
    out.quote(summary["system"])
    for name, arm in arms.items():
        taught = arm["first_prompt_taught"]
        after = f", after the {summary['teaching']} ({summary['teaching_bytes']:,} bytes)"
        out.say(f"  {name}{after if taught else ''}")
        out.quote(clip("\n".join(arm["first_prompt"].values()), _SAMPLE_CHARACTERS))

    out.say(f"\nInput tokens, estimated with {summary['tokenizer'] or 'no tokenizer'}", "bold")
    figures = ("system", "teaching", "message", "contract", "input")
    out.table(
        ["Arm", "System", "Teaching", "Mean message", "Contract", "Whole study"],
        (
            [name, *(number(arm[f"{each}_tokens"]) for each in figures)]
            for name, arm in arms.items()
        ),
    )
    for name, outlook in summary["comparisons"].items():
        if outlook["tokens_per_message"] is not None and name != "raw_vs_json":
            out.say(_outlook(name, outlook, arms[name.rpartition("_vs_")[0]]))
    for hop, saving in summary["predicted_saving_percent"].items():
        out.say(f"Hop {hop}: adopting is predicted to save {saving:+,.1f}%, gates included.")
    if list(summary["routes"]) != ["urusilla"]:
        routes = ", ".join(f"{count} as {form}" for form, count in summary["routes"].items())
        out.say(f"The adaptive route sends the urusilla arm's tasks: {routes}.")
    out.say(
        f"If every trial succeeds, a `saving` verdict needs {summary['tasks_for_a_saving']:,} tasks"
        + (
            ", which this study has."
            if summary["large_enough"]
            else f". With {summary['tasks']:,}, expect `regression` or `inconclusive`."
        )
    )
    out.say()
    fields = {name: summary[name] for name in Receipt.__struct_fields__}
    out.facts(receipt_facts(msgspec.convert(fields, Receipt)))
    for warning in summary["warnings"]:
        out.say(f"Warning: {warning}", "yellow")
    if summary["preregistration"]:
        out.say(f"Post {folder}/{summary['preregistration']} before you run.")
    code = summary["approval_code"]
    out.say(f"\nApproval code: {code}", "bold")
    command = f"urusilla-lab run {shlex.quote(folder)} --adapter NAME --approve {code}"
    out.say(f"Nothing was sent. To run: {command}")


def _outlook(name: str, outlook: dict[str, Any], candidate: dict[str, Any]) -> str:
    pair = name.replace("_vs_", " against ")
    line = f"{pair}: {outlook['tokens_per_message']:+,.1f} tokens a message"
    if not candidate["teaching_tokens"]:
        return line + "."
    if not outlook["pays_off"]:
        return line + ", so teaching never pays off."
    return line + f", so teaching pays off after {outlook['break_even_messages']:,} messages."
