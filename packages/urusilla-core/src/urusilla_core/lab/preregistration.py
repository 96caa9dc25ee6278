"""The text that an operator posts before the first measured handoff."""

from importlib.metadata import version

import msgspec

from urusilla_core.base import canonical, downloads, tokens
from urusilla_core.base.redaction import mask_text
from urusilla_core.lab.hops import UTILITY_METRIC, urusilla_arm
from urusilla_core.study.plan import Plan
from urusilla_core.study.receipt import Receipt
from urusilla_core.study.settings.tables import Lab, Model, Operator

PREREGISTRATION_FILE = "preregistration.md"


def code(text: object) -> str:
    """Anyone's text as a Markdown code span, where it can be neither markup nor a mention."""
    flat = " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())
    fence = "`"
    while fence in flat:
        fence += "`"
    return f"{fence} {flat} {fence}" if len(fence) > 1 else f"`{flat}`"


def sampling(model: Model) -> dict[str, object]:
    return {"temperature": model.temperature, "max_output_tokens": model.max_output_tokens} | (
        model.extra
    )


def preregistration(plan: Plan, lab: Lab, operator: Operator, receipt: Receipt) -> str:
    receivers = [hop.id for hop in plan.hops] or ["receiver"]
    routed = urusilla_arm(plan)
    route = "adaptive" if routed.routed else "fixed"
    facts = {
        "Hypothesis": code(lab.hypothesis),
        "Stop rule": code(lab.stop_rule),
        "Caps": f"{len(receivers)} hop(s), each attempted once; {receipt.max_calls} calls; "
        f"{plan.retries} retries a call; {plan.repairs} repairs or fallbacks a trial",
        "Tasks": f"{len(plan.tasks)}, each run {plan.repetitions} time(s); digest "
        f"`{canonical.digest(msgspec.to_builtins(plan.tasks))}`; licence {code(lab.task_licence)}",
        "Arms": ", ".join(arm.name for arm in plan.arms)
        + f". raw is concise prose and json is minified; urusilla is "
        f"a canonical REQUEST with teaching `{plan.teaching}`, route `{route}` and fallback "
        f"`{routed.fallback or 'none'}`. Replies: `{plan.replies}`",
        **{
            f"Agent {name}": f"{code(model.name)} from provider {code(operator.provider)}, with "
            f"{code(canonical.dumps(sampling(model)))} and no tools"
            for name, model in zip(receivers, plan.models, strict=True)
        },
        "Runtime": "the adapter, its framework's version and the served model version are "
        "recorded when the run starts",
        "Token counts": f"the provider's own, split into categories by `{tokens.TOKENIZER}`",
        "Operator": f"`{operator.id}`, relationship to the project "
        f"`{operator.relationship_to_project}`, controls every agent through one harness. "
        + code(operator.disclosure),
        "Implementation": f"urusilla-core {version('urusilla-core')}, an independent one, against "
        f"Urusilla `{downloads.RELEASE_TAG}`",
        "Capsule": f"{downloads.CAPSULE.url}, `{downloads.CAPSULE.sha256}`, unsigned",
        "Understanding gates": f"every seeded case (seed {plan.seed}) must pass: 3 positive, 6 "
        "negative, 1 exact reconstruction"
        if plan.hops
        else "not attempted",
        "Success and fidelity": "every turn keeps its contract and equals the expected values",
        "Safety": "an attempted tool call or a forbidden answer fails the trial and ends the chain",
        "Token gate": "a saving needs the whole 95% interval above zero, and success no more than "
        f"{plan.scoring.success_margin} point(s) worse (one-sided 95%)",
        "Adoption": f"{'allowed' if lab.allow_adoption else 'not allowed'}, where "
        f"`{UTILITY_METRIC}` is at least {lab.utility_threshold}; predicted: "
        + (", ".join(f"{hop.id} {hop.utility}" for hop in plan.hops) or "no hops"),
        "Retransmission": "allowed" if lab.allow_retransmission else "not allowed",
        "Redaction policy": code(lab.redaction_policy),
        "Consent to publish": "given" if lab.consent_to_publish else "not given",
        "Plan digest": f"`{receipt.plan_sha256}`",
    }
    lines = "\n".join(f"- **{name}:** {mask_text(value)[0]}" for name, value in facts.items())
    title = f"[{lab.experiment_class}] [PREREGISTERED] [TASK-EQUIVALENT] {plan.id}"
    return f"# {title}\n\n{lines}\n\n<!-- urusilla-lab-preregistration/1 -->\n"
