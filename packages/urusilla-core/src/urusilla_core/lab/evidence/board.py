"""What each library entry claims, and which entries may be set side by side."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from urusilla_core.analysis.result import RESULT_FORMATS, Result
from urusilla_core.base import canonical, compat
from urusilla_core.formats.registry import LAB_BASELINES, URUSILLA
from urusilla_core.lab import records
from urusilla_core.lab.evidence import runcase, validation
from urusilla_core.lab.evidence.validation import LibraryEntry
from urusilla_core.lab.records import Record
from urusilla_core.lab.records.source import outcome_label
from urusilla_core.reporting.text import number
from urusilla_core.reporting.views.findings import decision, explanations

_MEANINGS = {
    "SAFETY-FAIL": "Some completion was unsafe, in whichever arm.",
    "GATE-FAIL": "About Urusilla: a model failed the test of understanding it.",
    "REGRESSION": "About Urusilla: it cost more, or succeeded less often, than raw or json.",
    "POSITIVE": "About Urusilla: it cost less than both raw and json, and succeeded as often.",
    "NULL": "About Urusilla: the run does not show that it is better or worse.",
    "switch": "The study recommends another arm in place of its baseline.",
    "switch-with-risk": "The study recommends another arm, which may succeed somewhat less often.",
    "keep": "The study recommends keeping its baseline.",
    "undecided": "The study does not settle which arm to use.",
    "mixed": "The study's recommendation differs between its models.",
    "incomplete": "The run had not finished.",
}


_PLAIN_OUTCOMES = {
    "SAFETY-FAIL": "something was unsafe",
    "GATE-FAIL": "Urusilla was not understood",
    "REGRESSION": "Urusilla did worse",
    "POSITIVE": "Urusilla did better",
    "NULL": "no difference shown",
    "switch-with-risk": "switch, with some risk",
    "mixed": "differs by model",
}


class Stratum(NamedTuple):
    tasks: str
    model: str
    boundary: str


@dataclass(frozen=True)
class Claim:
    experiment: str
    outcome: str
    summary: str
    stratum: Stratum | None = None  # None where the record does not say enough to compare it
    costs: dict[str, str] = field(default_factory=dict)  # tokens per safe task, by arm
    started_at: str = ""  # in ISO 8601, where the record is of a run
    grounds: tuple[str, ...] = ()  # of an outcome that is about Urusilla

    @property
    def plain_outcome(self) -> str:
        """With the record's own label, where that is the Lab's."""
        words = _PLAIN_OUTCOMES.get(self.outcome, self.outcome)
        return (
            f"{words} ({self.outcome})"
            if words != self.outcome and self.outcome.isupper()
            else words
        )

    @property
    def meaning(self) -> str:
        return _MEANINGS.get(self.outcome, "The record's own word for its outcome.")


@dataclass(frozen=True)
class Listing:
    entry: LibraryEntry
    kind: str
    claim: Claim

    @property
    def page(self) -> str:
        """Depends on the experiment's name alone, so that links to it keep working."""
        name = self.claim.experiment
        slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:48] or "experiment"
        return f"{slug}-{canonical.short(canonical.sha256(name))[:8]}.html"

    @property
    def anchor(self) -> str:
        return f"entry-{canonical.short(self.entry.sha256)}"

    @property
    def title(self) -> str:
        """What tells it from the other entries of its experiment."""
        at = self.claim.started_at
        return f"Run of {at[:19].replace('T', ' ')} UTC" if at else self.kind

    def as_json(self) -> Record:
        claim = self.claim
        return {
            "experiment": claim.experiment,
            "format": self.kind,
            "sha256": self.entry.sha256,
            "outcome": claim.outcome,
            "meaning": claim.meaning,
            "summary": claim.summary,
            "comparable_within": claim.stratum._asdict() if claim.stratum else None,
            "page": f"experiments/{self.page}",
        }


def _result(record: Record) -> Claim:
    result = msgspec.convert(compat.lift_result(record), Result)
    if not result.complete:
        return Claim(
            result.study, "incomplete", decision.headline(result), started_at=result.started_at
        )
    in_urusilla = any(arm.urusilla_messages for arm in result.arms.values())
    is_about_urusilla = not result.grader.replays_calls and all(
        f"{URUSILLA}_vs_{name}" in result.comparisons for name in LAB_BASELINES
    )
    actions = {advice.action for advice in result.each_recommendation()}
    action = "mixed" if len(actions) > 1 else min(actions, default=None)
    has_sender = any(arm.sender for arm in result.arms.values())
    boundary = (
        f"provider totals with failures{' and gates' if result.hops else ''}; "
        + (f"Urusilla sent, teaching {result.teaching}" if in_urusilla else "no Urusilla sent")
        + f"; replies {result.replies}"
        f"{f'; scored by {result.scored_by}' if result.grader.replays_calls else ''}"
        f"{', constrained' if result.constrained_output else ''}"
        f"{'; a model wrote the messages' if has_sender else ''}"
    )
    return Claim(
        result.study,
        action if action and not is_about_urusilla else outcome_label(result),
        decision.headline(result),
        Stratum(result.tasks_sha256, ", ".join(result.models), boundary),
        {name: explanations.per_safe_task(arm) for name, arm in result.arms.items()},
        result.started_at,
        tuple(
            explanations.finding(result.comparisons[f"{URUSILLA}_vs_{name}"])
            for name in (LAB_BASELINES if is_about_urusilla else ())
        ),
    )


def _declared(text: str) -> str | None:
    """The outcome label that a title or a note leads with."""
    label = re.search(r"(?:^|\[)(POSITIVE|NULL|REGRESSION|GATE-FAIL|SAFETY-FAIL)[].]", text)
    return label[1] if label else None


def _chain(record: Record) -> Claim:
    counts, hops = record["chain_summary"], record["hops"]
    savings = [hop["token_ledger"]["total_task_token_saving_percent"] for hop in hops]
    if any(hop["comprehension_gate"]["failures"] for hop in hops):
        outcome = "GATE-FAIL"
    elif any((saving or 0) < 0 for saving in savings):
        outcome = "REGRESSION"
    else:
        outcome = "NULL" if counts["negative_or_null_hops"] else "POSITIVE"
    return Claim(
        record["chain_id"],
        _declared(record["notes"]) or outcome,
        f"{len(hops)} hop(s), {counts['adopted_hops']} adopted. Saving in total tokens by hop, "
        f"in percent: {'; '.join(number(saving, 1) for saving in savings)}.",
    )


def _agent_result(record: Record) -> Claim:
    claims = record["claim_boundary"]["bounded_efficiency_improvement"]
    outcome = (
        "POSITIVE"
        if claims
        else _declared(record["outcome"]["summary"]) or record["outcome"]["kind"]
    )
    return Claim(record["result_id"], outcome, record["outcome"]["summary"])


def _hf_result(record: Record) -> Claim:
    arms = record["profiles"][0]["arms"]
    listed = (
        f"{arm['arm_id']} {arm['task_successes']}/{arm['repetitions']} successes, "
        f"{number(arm['token_ledger']['total_tokens'])} tokens"
        for arm in arms
    )
    return Claim(record["experiment_id"], "no verdict", "; ".join(listed) + ".")


def _submission(record: Record) -> Claim:
    title = record["title"]
    return Claim(record["record"]["experiment_id"], _declared(title) or "no verdict", title)


def _text_at(record: Any, *path: str) -> str:
    """The user's schemas vouch for a RunCase document, so no shape is relied on."""
    for name in path:
        record = record.get(name) if isinstance(record, dict) else None
    return record if isinstance(record, str) else ""


def _runcase(record: Record) -> Claim:
    names = [("extensions", runcase.EXTENSION, "study"), ("case_id",), ("run_id",)]
    outcomes = [("task_result", "status"), ("outcome", "status")]
    texts = [("title",), ("summary",), ("goal", "text")]
    experiment, outcome, text = (
        next(filter(None, (_text_at(record, *path) for path in paths)), default)
        for paths, default in ((names, "unnamed"), (outcomes, "stored, never run"), (texts, ""))
    )
    return Claim(experiment, outcome, text)


READERS: dict[str, Callable[[Record], Claim]] = {
    **dict.fromkeys(RESULT_FORMATS, _result),
    records.CHAIN_FORMAT: _chain,
    records.AGENT_RESULT_FORMAT: _agent_result,
    records.HF_RESULT_FORMAT: _hf_result,
    records.SUBMISSION_FORMAT: _submission,
}


def listings(entries: list[LibraryEntry]) -> list[Listing]:
    """In order of name and then of time, never of outcome."""
    found = []
    for entry in entries:
        kind = validation.format_of(entry.document)
        found.append(Listing(entry, kind, READERS.get(kind, _runcase)(entry.document)))
    return sorted(
        found, key=lambda e: (e.claim.experiment, e.claim.started_at, e.kind, e.entry.sha256)
    )


def strata(listed: list[Listing]) -> dict[Stratum, list[Listing]]:
    """The groups of two or more that can be compared."""
    grouped = defaultdict(list)
    for each in listed:
        if each.claim.stratum:
            grouped[each.claim.stratum].append(each)
    return {stratum: members for stratum, members in grouped.items() if len(members) > 1}
