"""Replays a run folder, trusting nothing that was stored."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from urusilla_core.analysis import looks
from urusilla_core.analysis.corrections import corrections, is_same_figure
from urusilla_core.analysis.result import Result
from urusilla_core.analysis.staging import Analysed
from urusilla_core.base import canonical, compat, files
from urusilla_core.base.errors import InputError, VerificationError
from urusilla_core.lab.seam import LAB, analyse
from urusilla_core.running.gate import why_stale
from urusilla_core.running.journal.entries import Finish
from urusilla_core.running.journal.file import JOURNAL_FILE
from urusilla_core.running.journal.folder import RESULT_FILE, Run, open_run
from urusilla_core.running.journal.index import Attempt, final_outcome
from urusilla_core.study.plan import PLAN_FILE
from urusilla_core.study.receipt import RECEIPT_FILE, StoredReceipt, call_cap, code_of, read_receipt
from urusilla_core.study.settings.study_file import STUDY_FILE
from urusilla_core.study.stored_plan import StoredPlan, read_plan

CANNOT_PROVE = (
    "The journal is unsigned, so anyone could rewrite the whole folder to agree with itself. Only "
    "a digest published earlier rules that out. Nothing here proves what the provider said."
)


def verify(path: str | Path, *, digest: str | None = None) -> dict[str, Any]:
    """Replay a run offline, or raise `VerificationError`. `digest` is one published earlier."""
    path = Path(path)
    run = open_run(path)
    is_study = run.folder != path and (path / RECEIPT_FILE).exists()
    if is_study and not _has_same_plan_and_receipt(path, run.folder):
        _check_receipt(path, read_plan(path))
    analysis = replayed(run)
    head = analysis.result.journal
    checks = [
        "The plan that ran is the plan that was approved.",
        f"The journal's {head.entries:,} entries are intact and in order.",
        f"All {len(run.journal.attempts):,} calls sent the planned prompts, with no extra retry.",
        *_check_result(analysis),
    ]
    if digest is not None:
        if head.digest.removeprefix("sha256:") != digest.removeprefix("sha256:"):
            _fail(run.folder / JOURNAL_FILE, f"it ends in {head.digest}, not the published digest")
        checks.append("The journal ends in the published digest.")
    return {
        "run": str(run.folder),
        "complete": analysis.result.complete,
        "journal_digest": head.digest,
        "checks": checks,
        "corrected": [each._asdict() for each in corrections(analysis)],
        "study_changed": _study_changed(run),
        "cannot_prove": CANNOT_PROVE,
    }


def _has_same_plan_and_receipt(study: Path, run_folder: Path) -> bool:
    """If so, checking the run's copies checks the study's too."""
    return all(
        files.read_bytes(study / name) == files.read_bytes(run_folder / name)
        for name in (RECEIPT_FILE, PLAN_FILE)
    )


def _study_changed(run: Run) -> bool | None:
    """None for a run folder that is no longer in its study."""
    study = run.folder.absolute().parent.parent
    if not (study / STUDY_FILE).exists():
        return None
    try:
        return why_stale(study, run.stored, LAB) is not None
    except InputError:
        return True


def replayed(run: Run) -> Analysed:
    """The run's analysis, once its journal is shown to be the approved plan played out."""
    _check_approvals(run)
    analysis = analyse(run)
    problems = dict(_call_problems(analysis))
    problems |= dict.fromkeys(looks.wrong_looks(run), "its look does not follow from the trials")
    if isinstance(run.journal.ending, Finish) and not analysis.state.complete:
        problems[run.journal.entries] = "it finishes a run that has work left"
    if problems:
        first = min(problems)
        _fail(f"{run.folder / JOURNAL_FILE}, entry {first}", problems[first])
    return analysis


def _fail(where: object, problem: str) -> NoReturn:
    raise VerificationError(f"{where}: {problem}.")


def _check_receipt(folder: Path, stored: StoredPlan) -> StoredReceipt:
    receipt = read_receipt(folder)
    if receipt.receipt.plan_sha256 != stored.sha256:
        _fail(folder / PLAN_FILE, f"it is not the plan that {RECEIPT_FILE} names")
    if not receipt.follows_from(stored):
        _fail(folder / RECEIPT_FILE, "it is not the receipt that the plan gives")
    return receipt


def _check_approvals(run: Run) -> None:
    if run.plan.terms != run.journal.starts[-1][1].terms:
        _fail(run.folder / PLAN_FILE, "its ceilings are not those last approved")
    latest = _check_receipt(run.folder, run.stored)
    for stamp, start in run.journal.starts:
        # Earlier approvals were of the same receipt under other terms.
        approved = latest.document | {
            "plan_sha256": start.plan_sha256,
            "terms": start.stored_terms,
            "max_calls": call_cap(latest.receipt.worst_case_calls, start.terms),
        }
        code = approved["approval_code"] = code_of(approved)
        if (start.approval.code, start.approval.receipt_sha256) != (
            code,
            canonical.digest(approved),
        ):
            _fail(f"{run.folder / JOURNAL_FILE}, entry {stamp.seq}", "it approves another receipt")


def _call_problems(analysis: Analysed) -> Iterator[tuple[int, str]]:
    plan, unexplained = analysis.run.plan, set(analysis.run.journal.attempts)
    served: set[str] = set()
    for job in analysis.state.jobs():
        for step in (*job.steps, *job.judging):
            digest = step.ask.digest()
            worst = step.ask.reservation(plan, plan.models[job.receiver])
            reserved = worst.tokens, worst.cost if plan.priced else None
            for index, attempt in enumerate(step.attempts):
                unexplained.discard(attempt.seq)
                if attempt.id in served:
                    yield attempt.seq, "it uses a call that has already served a trial"
                served.add(attempt.id)
                call = attempt.call
                if (call.request_sha256, call.receiver) != (
                    digest,
                    step.ask.receiver(job.receiver),
                ):
                    yield attempt.seq, "its request is not the prompt that the plan gives"
                elif (call.reserved_tokens, call.reserved_cost) != reserved:
                    yield attempt.seq, "its reservation is not the call's worst case"
                elif _repeats(attempt, step.attempts[:index], plan.retries):
                    yield attempt.seq, "it repeats a call that had ended"
    for seq in unexplained:
        # An earlier revision's call is copied at the start, before any look can make it needless.
        may_be_needless = plan.rules.stop == "early" or plan.judge
        if not (may_be_needless and analysis.run.journal.attempts[seq].origin):
            yield seq, "it is a call that the plan does not make"


def _repeats(attempt: Attempt, earlier: Sequence[Attempt], retries: int) -> bool:
    """A reused request was sent under its own revision's `retries`, and may follow any failure."""
    ended = final_outcome(earlier, retries)
    return ended is not None and (attempt.origin is None or ended.outcome == "reply")


def _check_result(analysis: Analysed) -> list[str]:
    run, path = analysis.run, analysis.run.folder / RESULT_FILE
    journal, entries = run.folder / JOURNAL_FILE, run.journal.entries
    if not path.exists():
        if run.journal.ending:
            _fail(path, "it is missing. Run the study again to write it")
        return [
            "There is no result yet: the run is live or was killed. If entries were missing from "
            "the journal's end, that would not show."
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
        _fail(f"{journal}, entry {length + 1}", "it was appended after the result was written")
    if run.was_staged_by_an_earlier_release:
        if head.get("digest") != analysis.result.journal.digest:
            _fail(path, "it is the result of another journal")
        files.as_struct(compat.lift_result(staged), Result, path)
        return [
            "An earlier release staged the result. Every reply was scored and priced again by "
            "today's rules, and the successes, tokens, costs and advice were compared with it."
        ]
    searched = _check_unknown_costs(run, head.get("unsettled_calls"), path)
    if difference := first_difference(staged, analysis.document()):
        _fail(path, difference)
    files.as_struct(staged, Result, path)
    return [
        "Scoring every reply again and adding up the provider's counts gives the same result.",
        f"The result lists all {searched:,} call(s) whose cost is unknown."
        if searched
        else "Every call has a known cost.",
    ]


def _check_unknown_costs(run: Run, listed: Any, path: Path) -> int:
    """The result must list exactly the calls that were reserved and never billed."""
    carried = {seq for seq in listed if type(seq) is int} if isinstance(listed, list) else set()
    unbilled = {seq for seq, each in run.journal.attempts.items() if each.bill is None}
    if odd := carried ^ unbilled:
        call = f"the call at entry {min(odd)}"
        _fail(path, f"it and the journal disagree on whether {call} has a known cost")
    return len(carried)


_BY_NAME = {"arms", "comparisons", "failures", "ledger", "recommendations", "candidates"}
_SENTENCES = {"reason", "retransmission_note", "ledger_method"}
_LISTS_OF_SENTENCES = {"flags", "failures"}


def first_difference(staged: Any, rebuilt: Any, path: str = "$", key: str = "") -> str | None:
    """A key that only the rebuilt result has is one that a later release added."""
    # Spelled out as well, since in Python true equals 1.
    if staged == rebuilt and msgspec.json.encode(staged) == msgspec.json.encode(rebuilt):
        return None
    parts: list[tuple[Any, Any, str, str]]
    if isinstance(staged, dict) and isinstance(rebuilt, dict):
        is_by_name = key in _BY_NAME
        if odd := (staged.keys() ^ rebuilt.keys() if is_by_name else staged.keys() - rebuilt):
            return f"{path}.{min(odd)} is in only one of the staged and the rebuilt result"
        parts = [(v, rebuilt[k], f"{path}.{k}", "" if is_by_name else k) for k, v in staged.items()]
    elif isinstance(staged, list) and isinstance(rebuilt, list) and len(staged) == len(rebuilt):
        if key in _LISTS_OF_SENTENCES:
            return None
        parts = [(item, rebuilt[i], f"{path}[{i}]", "") for i, item in enumerate(staged)]
    elif is_same_figure(staged, rebuilt) or (key in _SENTENCES and type(staged) is type(rebuilt)):
        return None
    else:
        shown = [canonical.clip(canonical.minified(each), 80) for each in (staged, rebuilt)]
        return f"{path} is {shown[0]}, and the journal gives {shown[1]}"
    return next(filter(None, (first_difference(*part) for part in parts)), None)
