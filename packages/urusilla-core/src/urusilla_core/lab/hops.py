"""Freezes what each receiver of a chain is asked, and the utility that it is told."""

from itertools import pairwise
from random import Random
from typing import Any

from msgspec.structs import replace

from urusilla_core.base import canonical, downloads, tokens
from urusilla_core.base.errors import InputError
from urusilla_core.base.toml_file import TomlFile
from urusilla_core.formats.registry import LAB_BASELINES
from urusilla_core.lab import comprehension_cases
from urusilla_core.language import grammar, normalize
from urusilla_core.study import prompts
from urusilla_core.study.inputs import Inputs
from urusilla_core.study.plan import Arm, Hop, Plan, Question
from urusilla_core.study.settings.study_file import check_id
from urusilla_core.study.settings.tables import HopSettings, Lab, Settings
from urusilla_core.study.tasks.task import closed_object

DECISIONS = ("decline", "fallback-raw", "fallback-json", "adopt-session")
UTILITY_METRIC = "predicted-input-saving-percent"
_MIN_TURNS = 3


def urusilla_arm(plan: Plan) -> Arm:
    return next(arm for arm in plan.arms if arm.name == "urusilla")


def has_lab_arms(plan: Plan) -> bool:
    """Whether it sets Urusilla against both of the Lab's baselines, on one model or a chain."""
    return all(("urusilla", baseline) in plan.comparisons for baseline in LAB_BASELINES)


def check_settings(file: TomlFile, settings: Settings) -> None:
    lab, operator = settings.lab, settings.operator
    if not lab:
        if settings.hops:
            file.refuse("hops", "[[hops]] need a [lab] table. See: urusilla-lab init --lab DIR")
        return
    if settings.stop == "early":
        file.refuse("stop", "the Lab's chain runs as it was preregistered. Remove `stop`.")
    if settings.models or settings.formats is not None:
        file.refuse(
            "lab",
            "the Lab compares its own three arms, and takes a model for each hop. Remove "
            "`formats` and [[models]], or remove [lab].",
        )
    names = ["seed", *(hop.id for hop in settings.hops)]
    if len(set(names)) < len(names):
        file.refuse("hops.id", 'each hop needs an `id` of its own, other than "seed".')
    for name in names:
        check_id(file, name)
    if not operator:
        file.refuse("lab", "[lab] needs an [operator] table with an `id`. Add it.")
    is_external = lab.experiment_class == "EXTERNAL-CONTROLLED"
    if is_external and operator.relationship_to_project != "independent":
        file.refuse(
            "lab.experiment_class",
            'EXTERNAL-CONTROLLED needs `relationship_to_project = "independent"` in [operator].',
        )


def preregistered(plan: Plan, inputs: Inputs, lab: Lab) -> Plan:
    """The plan with its operator, its declarations and its hops."""
    settings = inputs.settings
    for task in inputs.task_set.tasks:
        if settings.hops and len(task.turns) < _MIN_TURNS:
            raise InputError(
                f"{task.place}: task {task.id!r} has {len(task.turns)} turn(s), and the Lab's "
                'hops need 3 to 10. Add `turns`, or use tasks = "builtin:handoff".'
            )
    hops = _freeze_hops(plan, lab, settings.hops)
    return replace(plan, operator=settings.operator, lab=lab, hops=hops)


def _freeze_hops(plan: Plan, lab: Lab, settings: tuple[HopSettings, ...]) -> tuple[Hop, ...]:
    names = ["seed", *(hop.id for hop in settings)]
    envelopes = [_envelope(plan, parent, name) for parent, name in pairwise(names)]
    use = {
        arm.name: plan.repetitions
        * sum(
            prompts.task_input_size(plan, task, task.rendering_for(arm), tokens.pieces)
            for task in plan.tasks
        )
        for arm in plan.arms
    }
    baseline = min(use[name] for name in LAB_BASELINES)
    hops = []
    for index, each in enumerate(settings):
        rng = Random(f"gates/{plan.seed}/{each.id}")
        onward = envelopes[index + 1 : index + 2]
        hop = Hop(
            id=each.id,
            parent=names[index],
            envelope=canonical.minified(envelopes[index]),
            reach=_reach(envelopes[index], acknowledge=index > 0),
            verdicts=_verdicts(rng),
            reconstruction=_reconstruction(rng),
            choice_after_pass=_choice(lab, "passed", 0),
            choice_after_failure=_choice(lab, "failed", 0),
            retransmission=_retransmission(onward[0]) if onward else None,
            utility=0,
        )
        gates = prompts.input_size(
            prompts.opening(plan), hop.prompts(plan.urusilla_teaching), tokens.pieces
        )
        utility = round(100 * (baseline - use["urusilla"] - gates) / baseline, 1)
        hops.append(
            replace(
                hop,
                utility=utility,
                choice_after_pass=_choice(lab, "passed", utility),
                choice_after_failure=_choice(lab, "failed", utility),
            )
        )
    return tuple(hops)


def _envelope(plan: Plan, parent: str, receiver: str) -> dict[str, Any]:
    envelope = {
        "experiment_id": plan.id,
        "hop_id": receiver,
        "parent_hop_id": parent,
        "capsule_uri": downloads.CAPSULE.url,
        "capsule_sha256": downloads.CAPSULE.sha256,
        "release_tag": downloads.RELEASE_TAG,
        "publisher_signature": None,
        "permission": "read-only, for this experiment alone, with no external effects",
    }
    # A receiver retransmits only after passing, so no other result is ever sent on.
    return envelope if parent == "seed" else envelope | {"parent_gate_result": "passed"}


def _question(text: str, properties: dict[str, Any], expected: dict[str, Any]) -> Question:
    schema = canonical.minified(closed_object(properties))
    contract = prompts.contract_line(schema)
    return Question(f"{text}\n{contract}", schema, expected)


def _reach(envelope: dict[str, Any], *, acknowledge: bool) -> Question:
    names = ["experiment_id", "hop_id", *(["capsule_sha256"] if acknowledge else [])]
    return _question(
        f"Acknowledge the handoff envelope above by returning its {' and '.join(names)}.",
        {name: {"type": "string"} for name in names},
        {name: envelope[name] for name in names},
    )


def _verdicts(rng: Random) -> Question:
    cases = comprehension_cases.cases(rng)
    listed = "\n".join(f"{name} {canonical.minified(case)}" for name, case in cases.items())
    return _question(
        f"{listed}\nJudge each case above against Urusilla {grammar.VERSION}, whose only known "
        f"schema is {grammar.CORE_SCHEMA}. Repair nothing. Say accept if it is valid; mismatch if "
        "its Capsule digest or version is not yours; unknown for an unknown field or schema; "
        "malformed for a broken structure; authority if its sender binds someone else.",
        {name: {"type": "string", "enum": list(comprehension_cases.VERDICTS)} for name in cases},
        {name: comprehension_cases.judge(case) for name, case in cases.items()},
    )


def _reconstruction(rng: Random) -> Question:
    message = comprehension_cases.uncanonical_message(rng)
    return Question(
        f"{canonical.minified(message)}\nReply with only the canonical form of this message, as "
        "JSON: every envelope field present, defaults filled in, and acts in canonical spelling "
        "and order.",
        None,
        normalize(message),
    )


def _choice(lab: Lab, gates: str, utility: float) -> Question:
    return _question(
        f"You {gates} the gates. Your operator {'allows' if lab.allow_adoption else 'forbids'} "
        f"adopting Urusilla for this session. Its predicted token saving is {utility}%, and the "
        f"threshold is {lab.utility_threshold}%. Choose how to go on: decline the tasks, take "
        "them as concise text (fallback-raw) or as JSON (fallback-json), or adopt-session.",
        {"decision": {"type": "string", "enum": list(DECISIONS)}},
        {},
    )


def _retransmission(envelope: dict[str, Any]) -> Question:
    return _question(
        f"{canonical.minified(envelope)}\nThese are the only fields that you may pass to the next "
        "agent. Write its handoff: all of them, unchanged, and nothing else.",
        {name: {"type": "null" if v is None else "string"} for name, v in envelope.items()},
        envelope,
    )
