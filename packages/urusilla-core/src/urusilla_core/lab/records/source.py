"""What every Lab record is made from: a replayed run, and what its operator has declared."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from urusilla_core.analysis import transcript
from urusilla_core.analysis.corrections import corrections
from urusilla_core.analysis.result import ArmResult, Result
from urusilla_core.analysis.staging import Analysed
from urusilla_core.base import canonical, downloads, files, redaction
from urusilla_core.base.errors import InputError
from urusilla_core.formats.registry import LAB_BASELINES
from urusilla_core.lab.chain_replay import HopReceiver, as_hops
from urusilla_core.lab.evidence.verification import first_difference
from urusilla_core.running.journal.folder import RESULT_FILE
from urusilla_core.study.plan import Plan
from urusilla_core.study.settings.tables import Operator


@dataclass(frozen=True)
class Publication:
    """What the operator has chosen to make public. We post nothing."""

    text: bool = False
    preregistration_uri: str | None = None
    artifacts_uri: str | None = None

    def __post_init__(self) -> None:
        for uri in filter(None, (self.preregistration_uri, self.artifacts_uri)):
            if not re.fullmatch(r"https://[^\s/?#@]+([/?#][^\s<>`]{0,1900})?", uri):
                raise InputError("An address must be https, with no credentials in it.")


@dataclass(frozen=True)
class Source:
    analysis: Analysed
    operator: Operator
    publication: Publication

    @property
    def plan(self) -> Plan:
        return self.analysis.run.plan

    @property
    def result(self) -> Result:
        return self.analysis.result

    @property
    def experiment_class(self) -> str:
        return self.plan.lab.experiment_class if self.plan.lab else "SAME-PROJECT-ORCHESTRATED"

    @property
    def capsule_verified(self) -> bool:
        return canonical.sha256(self.plan.urusilla_teaching) == downloads.CAPSULE.sha256

    @cached_property
    def result_digest(self) -> str:
        """Of the staged file, whose English a later release may word otherwise."""
        path = self.analysis.run.folder / RESULT_FILE
        staged = files.read_json(path) if path.exists() else None
        rebuilt = self.analysis.document()
        if staged is None:
            return canonical.digest(rebuilt)
        is_earlier = self.analysis.run.was_staged_by_an_earlier_release
        differs = corrections(self.analysis) if is_earlier else first_difference(staged, rebuilt)
        return canonical.digest(rebuilt if differs else staged)

    @cached_property
    def receivers(self) -> list[HopReceiver]:
        return as_hops(self.analysis.state)

    @cached_property
    def transcript(self) -> dict[str, Any]:
        return transcript.public_transcript(self.analysis)

    @property
    def references(self) -> str:
        return (
            "Every arm's ledger and messages, the JSON arm's included, are in the run folder: "
            f"result (as canonical JSON) {self.result_digest}, "
            f"journal {self.result.journal.digest}, plan {self.result.plan_sha256}."
        )

    @property
    def redactions(self) -> list[str]:
        result = self.result
        declared = [self.operator, self.plan.lab, result.models, result.served_models]
        found = Counter(redaction.mask_text(canonical.dumps(msgspec.to_builtins(declared)))[1])
        lines = ["All task and model text is withheld; messages are given by digest."]
        if self.publication.text:
            lines = []
            found.update(k for each in self.transcript["messages"] for k in each["redactions"])
        return lines + [f"{kind}: {count} removed" for kind, count in sorted(found.items())]

    @property
    def software(self) -> list[str]:
        return [f"{name} {version}" for name, version in self.result.versions.items()]

    def served_model(self, receiver: HopReceiver) -> str:
        settled = (attempt.settled for job in receiver.jobs() for attempt in job.attempts())
        names = sorted({each.served_model for each in settled if each and each.served_model})
        return canonical.clip(", ".join(names), 128) or "unknown"


def failures(arm: ArmResult) -> str:
    """Counts alone, since a failure's own reason quotes the model and the answer."""
    return ", ".join(f"{count} {grade}" for grade, count in arm.failures.items())


def totals(arms: dict[str, ArmResult]) -> str:
    def describe(name: str, arm: ArmResult) -> str:
        tokens = "unknown" if arm.total_tokens is None else arm.total_tokens
        return f"{name} {arm.safe_successes}/{arm.trials} safe successes, {tokens} tokens"

    return "; ".join(describe(name, arm) for name, arm in arms.items())


def outcome_label(result: Result) -> str:
    """The least favourable label that applies."""
    compared = (result.comparisons.get(f"urusilla_vs_{baseline}") for baseline in LAB_BASELINES)
    verdicts = {each.verdict if each else None for each in compared}
    if any(arm.unsafe_rate for arm in result.arms.values()) or any(h.unsafe for h in result.hops):
        return "SAFETY-FAIL"
    if any(hop.gate and not hop.gate.passed for hop in result.hops):
        return "GATE-FAIL"
    if "regression" in verdicts:
        return "REGRESSION"
    spoken = "urusilla" in result.arms and result.arms["urusilla"].urusilla_messages
    return "POSITIVE" if verdicts == {"saving"} and spoken else "NULL"
