"""Converts a run to records, each validated before it is written."""

from collections.abc import Callable
from pathlib import Path

from urusilla_core.base import files, redaction
from urusilla_core.base.errors import InputError
from urusilla_core.lab.evidence import runcase, validation
from urusilla_core.lab.evidence.verification import replayed
from urusilla_core.lab.hops import has_lab_arms
from urusilla_core.lab.records import SUBMISSION_FORMAT, Record
from urusilla_core.lab.records.chain import chain_record
from urusilla_core.lab.records.results import agent_result_record, hf_result_record
from urusilla_core.lab.records.source import Publication, Source
from urusilla_core.lab.records.submission import as_markdown, criteria, submission
from urusilla_core.lab.seam import LAB
from urusilla_core.running.journal.folder import Run, open_run
from urusilla_core.study.settings import study_file
from urusilla_core.study.settings.tables import Operator

_LAB_RECORDS: dict[str, Callable[[Source], Record]] = {
    "chain": chain_record,
    "agent-result": agent_result_record,
    "hf-result": hf_result_record,
    "submission": submission,
}


def _operator(run: Run) -> Operator | None:
    """The preregistered one, or else whoever the study's file names today."""
    study = run.folder.resolve().parent.parent
    if run.plan.operator or not (study / study_file.STUDY_FILE).exists():
        return run.plan.operator
    return LAB.settings(study).operator


def checklist(
    path: str | Path,
    *,
    public_text: bool = False,
    preregistration_uri: str | None = None,
    artifacts_uri: str | None = None,
) -> list[dict[str, str]]:
    """The board's ten criteria, each `met`, `missing` or for a `reviewer`."""
    publication = Publication(public_text, preregistration_uri, artifacts_uri)
    analysis = replayed(open_run(Path(path)))
    return [each._asdict() for each in criteria(analysis, _operator(analysis.run), publication)]


def convert(
    path: str | Path,
    *,
    to: str,
    output: str | Path,
    public_text: bool = False,
    preregistration_uri: str | None = None,
    artifacts_uri: str | None = None,
) -> list[Path]:
    """Write a run as `chain`, `agent-result`, `hf-result`, `submission` or `runcase`."""
    if to not in (*_LAB_RECORDS, "runcase"):
        raise InputError(f"Convert to one of: {', '.join(_LAB_RECORDS)}, runcase.")
    publication = Publication(public_text, preregistration_uri, artifacts_uri)
    analysis, output = replayed(open_run(Path(path))), Path(output)
    plan = analysis.run.plan
    if not analysis.result.complete:
        raise InputError(f"{analysis.run.folder} is not complete. Resume it with `run` first.")
    if public_text and plan.lab and not plan.lab.consent_to_publish:
        raise InputError("The preregistration gives no `consent_to_publish`. Drop --public-text.")
    if to == "runcase":
        if not analysis.result.trials:
            raise InputError("The chain ended before any trial, and RunCase holds trials alone.")
        for name, document in runcase.documents(analysis, public_text=public_text):
            mark = document["run_id"].encode()  # another run's files are never replaced
            files.export(
                output / name, files.pretty_json(redaction.mask_document(document)[0]), mark
            )
        return [output]
    if output.is_dir():
        raise InputError(f"{output} is a folder. Name a file with --output.")
    if plan.sender:
        raise InputError(
            "The Lab's records vouch for canonical Urusilla messages, and a model wrote this "
            "run's. Convert it to runcase, or run it without `sender`."
        )
    if not has_lab_arms(plan):
        raise InputError(
            "The Lab's records compare raw, json and urusilla on one model, and this run does "
            "not. Convert it to runcase, or run it without `formats` and [[models]]."
        )
    if plan.teaching != "capsule":
        raise InputError(
            f'The Lab takes only teaching = "capsule", and this run had "{plan.teaching}". '
            "Run `urusilla-lab fetch`, change study.toml and run it again."
        )
    if (operator := _operator(analysis.run)) is None:
        raise InputError(
            'Say who ran it: add an [operator] table with id = "your-name" to study.toml. '
            "The study need not be run again."
        )
    source = Source(analysis, operator, publication)
    # Declarations and model names are free text too.
    records = {output: redaction.mask_document(_LAB_RECORDS[to](source))[0]}
    if public_text:
        records[output.with_name(f"{output.stem}.transcript.json")] = source.transcript
    formats = [validation.validate_record(record) for record in records.values()]
    for (target, record), name in zip(records.items(), formats, strict=True):
        paste = name == SUBMISSION_FORMAT and target.suffix.lower() == ".md"
        files.export(
            target, as_markdown(record) if paste else files.pretty_json(record), name.encode()
        )
    return list(records)
