"""Converts a run to records, each validated before it is written."""

from collections.abc import Callable
from pathlib import Path

from urusilla_core.base import files, redaction
from urusilla_core.base.errors import InputError
from urusilla_core.lab.evidence import runcase, validation
from urusilla_core.lab.evidence.verification import replayed
from urusilla_core.lab.readiness import lacking
from urusilla_core.lab.records import SUBMISSION_FORMAT, Record
from urusilla_core.lab.records.chain import chain_record
from urusilla_core.lab.records.results import agent_result_record, hf_result_lacks, hf_result_record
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
    operator = _operator(analysis.run)
    needs = [
        *lacking(plan, operator),
        *(hf_result_lacks(plan, operator) if to == "hf-result" else ()),
    ]
    if needs or not operator:
        raise InputError(
            "This run cannot become a Lab record yet. In study.toml it needs:\n"
            + "".join(f"  - {each}\n" for each in needs)
            + "Any change but [operator] takes a new run, and `preflight` says what that costs. "
            "As it is, the run converts with --to runcase."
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
