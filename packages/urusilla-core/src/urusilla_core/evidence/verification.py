"""Replays a run folder, trusting nothing that was stored."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from urusilla_core import canonical, files
from urusilla_core.analysis.analysed import Analysed, analysed
from urusilla_core.errors import VerificationError
from urusilla_core.evidence import trace
from urusilla_core.journal.book import final_word
from urusilla_core.journal.chain import JOURNAL_FILE
from urusilla_core.journal.entries import Finish
from urusilla_core.journal.folder import RESULT_FILE, Run, open_run
from urusilla_core.study.plan import PLAN_FILE, digest_of, read_plan
from urusilla_core.study.receipt import RECEIPT_FILE, read_receipt, receipt_for

CANNOT_PROVE = (
    "The chain is unsigned. Anyone could rewrite the whole folder to agree with itself, so only a "
    "journal digest published earlier rules that out. Nothing here proves what the provider said."
)
_DUTY = trace.Contract("reserved", "billed")


def verify(path: Path, published_digest: str | None = None) -> dict[str, Any]:
    run = open_run(path)
    if run.folder != path and (path / RECEIPT_FILE).exists():
        _check_receipt(path)
    analysis = replayed(run)
    head = analysis.result.journal
    checks = [
        "The plan, the receipt and each approval agree.",
        f"All {head.entries:,} journal entries hash, match their digest_material and follow on.",
        f"All {len(run.book.attempts):,} calls are the plan's prompts, within its retry budget.",
        *_check_result(analysis),
    ]
    if published_digest is not None:
        if head.digest.removeprefix("sha256:") != published_digest.removeprefix("sha256:"):
            _fail(run.folder / JOURNAL_FILE, f"it ends in {head.digest}, not the published digest")
        checks.append("The journal ends in the published digest.")
    return {
        "run": str(run.folder),
        "complete": analysis.result.complete,
        "journal_digest": head.digest,
        "checks": checks,
        "cannot_prove": CANNOT_PROVE,
    }


def replayed(run: Run) -> Analysed:
    """The run's analysis, once its journal is shown to be the approved plan played out."""
    _check_approvals(run)
    analysis = analysed(run)
    problems = dict(_call_problems(analysis))
    if isinstance(run.book.ending, Finish) and not analysis.course.complete:
        problems[run.book.entries] = "it finishes a run that has work left"
    if problems:
        first = min(problems)
        _fail(f"{run.folder / JOURNAL_FILE}, entry {first}", problems[first])
    return analysis


def _fail(where: object, problem: str) -> NoReturn:
    raise VerificationError(f"{where}: {problem}.")


def _check_receipt(study: Path) -> None:
    stored, rebuilt = read_receipt(study), receipt_for(read_plan(study))
    if stored.plan_sha256 != rebuilt.plan_sha256:
        _fail(study / PLAN_FILE, f"it is not the plan that {RECEIPT_FILE} names")
    if digest_of(stored) != digest_of(rebuilt):
        _fail(study / RECEIPT_FILE, "it is not the receipt that the plan gives")


def _check_approvals(run: Run) -> None:
    terms = {start.terms for _, start in run.book.starts}
    receipts = {each: receipt_for(replace(run.plan, terms=each)) for each in terms}
    for stamp, start in run.book.starts:
        receipt = receipts[start.terms]
        if (start.approval.code, start.approval.receipt_sha256) != (
            receipt.approval_code,
            digest_of(receipt),
        ):
            _fail(f"{run.folder / JOURNAL_FILE}, entry {stamp.seq}", "it approves another receipt")
    if run.plan.terms != start.terms:
        _fail(run.folder / PLAN_FILE, "its ceilings are not those last approved")
    if digest_of(read_receipt(run.folder)) != digest_of(receipt):
        _fail(run.folder / RECEIPT_FILE, "it is not the receipt that the plan gives")


def _call_problems(analysis: Analysed) -> Iterator[tuple[int, str]]:
    plan, unexplained = analysis.run.plan, set(analysis.run.book.attempts)
    for job in analysis.course.jobs():
        for step in job.steps:
            digest = step.ask.digest(plan.system)
            worst = step.ask.reservation(plan, plan.models[job.receiver])
            reserved = worst.tokens, worst.cost if plan.priced else None
            for index, attempt in enumerate(step.attempts):
                unexplained.discard(attempt.seq)
                call = attempt.call
                if (call.request_sha256, call.receiver) != (digest, job.receiver):
                    yield attempt.seq, "its request is not the prompt that the plan gives"
                elif (call.reserved_tokens, call.reserved_cost) != reserved:
                    yield attempt.seq, "its reservation is not the call's worst case"
                elif final_word(step.attempts[:index], plan.retries):
                    yield attempt.seq, "it repeats a call that had ended"
    yield from ((seq, "it is a call that the plan does not make") for seq in unexplained)


def _check_result(analysis: Analysed) -> list[str]:
    run, path = analysis.run, analysis.run.folder / RESULT_FILE
    journal, entries = run.folder / JOURNAL_FILE, run.book.entries
    if not path.exists():
        if run.book.ending:
            _fail(path, "it is missing. Run the study again to stage it")
        return [
            "No result is staged: the run is live or was killed, so a cut-off tail would not show."
        ]
    staged = files.read_json(path)
    head = staged.get("journal") if isinstance(staged, dict) else None
    if not isinstance(head, dict) or type(length := head.get("entries")) is not int:
        _fail(path, "it names no journal")
    if length > entries:
        _fail(
            f"{journal}, entry {entries + 1}",
            f"the tail is cut off; the result names {length} entries",
        )
    if length < entries or run.torn_bytes:
        _fail(f"{journal}, entry {length + 1}", "it was appended after the result was staged")
    searched = _check_duties(run, head.get("unsettled_calls"), path)
    if difference := _first_difference(staged, analysis.document(), "$"):
        _fail(path, difference)
    return [
        "Every reply was scored again, and the rebuilt ledger and result equal the staged ones.",
        f"The result carries each of the {searched:,} call(s) reserved and not settled at a known "
        "cost (NoWitnessWithinBound).",
    ]


def _check_duties(run: Run, listed: Any, path: Path) -> int:
    """The result is a shortened record of the journal. Each reservation is a duty to be billed."""
    attempts, clock = run.book.attempts, run.book.entries
    carried = {seq for seq in listed if type(seq) is int} if isinstance(listed, list) else set()
    for seq in sorted(carried | {seq for seq, each in attempts.items() if each.bill is None}):
        attempt = attempts.get(seq)
        events = [trace.Event(seq, _DUTY.trigger)] if attempt else []
        events += [trace.Event(clock, _DUTY.response)] if attempt and attempt.bill else []
        shortened = trace.Monitor(_DUTY, [math.inf] if seq in carried else [])
        outcome = trace.compare(_DUTY, trace.Monitor(_DUTY).read(events), shortened, clock, 2)
        if outcome["verdict"] == "Distinguished":
            _fail(
                path,
                f"Distinguished from the journal at entry {seq}: if the run ends now, that "
                f"reservation reads {outcome['full']} there and {outcome['shortened']} here",
            )
    return len(carried)


def _first_difference(staged: Any, rebuilt: Any, path: str) -> str | None:
    parts: list[tuple[Any, Any, str]]
    if isinstance(staged, dict) and isinstance(rebuilt, dict):
        if odd := staged.keys() ^ rebuilt.keys():
            return f"{path}.{min(odd)} is in only one of the staged and the rebuilt result"
        parts = [(staged[key], value, f"{path}.{key}") for key, value in rebuilt.items()]
    elif isinstance(staged, list) and isinstance(rebuilt, list) and len(staged) == len(rebuilt):
        parts = [(item, rebuilt[index], f"{path}[{index}]") for index, item in enumerate(staged)]
    else:
        if canonical.is_number(staged) and type(rebuilt) is float:
            # Maths libraries differ in the last place, which can tip a rounding.
            same = abs(staged) < 1e300 and math.isclose(staged, rebuilt, abs_tol=2e-6)
        else:
            same = type(staged) is type(rebuilt) and staged == rebuilt
        if same:
            return None
        shown = [canonical.clip(canonical.minified(each), 80) for each in (staged, rebuilt)]
        return f"{path} is {shown[0]}, and the journal gives {shown[1]}"
    return next(filter(None, (_first_difference(*part) for part in parts)), None)
