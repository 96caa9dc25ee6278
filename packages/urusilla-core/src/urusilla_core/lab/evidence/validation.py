"""Validates Lab records and our own files. The format is read from the record."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import jsonschema
import msgspec
from jsonschema import Draft202012Validator, FormatChecker, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from urusilla_core.analysis.result import RESULT_FORMAT, Result
from urusilla_core.analysis.transcript import TRANSCRIPT_FORMAT
from urusilla_core.base import canonical, compat, files, redaction
from urusilla_core.base.errors import InputError, ValidationError, VerificationError
from urusilla_core.lab import records
from urusilla_core.lab.evidence import runcase
from urusilla_core.lab.records import Checks, Groups, Record, chain_rules, results
from urusilla_core.lab.seam import LAB
from urusilla_core.running import budget
from urusilla_core.running.journal import file, folder
from urusilla_core.study import estimate_file, plan, receipt, stored_plan
from urusilla_core.study.settings import study_file
from urusilla_core.traffic.audit.result import AUDIT_FORMAT
from urusilla_core.traffic.comparison.result import COMPARISON_FORMAT, VERDICTS, Verdict

LIBRARY_FORMAT = "urusilla-lab-library-entry/1"

LAB_MAX_BYTES = files.MIB
MAX_FILE_BYTES = 512 * files.MIB
_LAB_MAX_DEPTH = 32
_LAB_MAX_ITEMS = 50_000
_LAB_MAX_STRING = 65_536
_LIMITED_BY_THE_LAB = (records.CHAIN_FORMAT, records.AGENT_RESULT_FORMAT)
_Rules = Callable[[Record], Groups]
# JSON Schema takes 1.0 for an integer; the Lab does not.
_Strict = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, v: type(v) is int),
)
_STRING_FORMATS = FormatChecker(["uuid"])


class LibraryEntry(files.Closed, frozen=True):
    format: str
    sha256: str
    redactions: list[str]
    document: dict[str, Any]


def _one_group(checks: Callable[[Record], Checks]) -> _Rules:
    return lambda record: iter([("$", checks(record))])


def _plan_rules(record: Record) -> Checks:
    try:
        read = stored_plan.as_plan(record)
    except msgspec.ValidationError as error:
        yield "", False, str(error)
        return
    for place in stored_plan.loose_ends(read):
        yield f".{place}", False, "does not agree with the rest of the plan"


def _receipt_rules(record: Record) -> Checks:
    code = receipt.code_of(record)
    yield ".approval_code", record["approval_code"] == code, "does not derive from this receipt"


def _submission_rules(record: Record) -> Checks:
    unearned = re.search(
        r"\[(INDEPENDENT-CROSS-PLAY|ORGANIC-OBSERVATION|REPRODUCED|VERIFIED)\]", record["title"]
    )
    yield ".title", not unearned, "holds a label that one operator's submission cannot claim"
    for name, count in record["record"].items():
        if name.endswith("_count"):
            yield f".record.{name}", count["passed"] <= count["of"], "cannot pass its denominator"


def _result_rules(record: Record) -> Checks:
    sizes = (abs(value) for value, _ in canonical.walk(record) if type(value) is int)
    yield "", max(sizes) < 2**64, "holds a number too large to compute with"
    for name, arm in record["arms"].items():
        at, total = f".arms.{name}", arm["total_tokens"]
        split = sum(filter(None, arm["ledger"].values()))
        yield f"{at}.ledger", total in (None, split), "must sum to total_tokens"
        agrees = (total is None) == (arm["unknown_calls"] > 0)
        yield f"{at}.total_tokens", agrees, "is null exactly when a call is unknown"
        fits = 0 <= arm["safe_successes"] <= arm["trials"]
        yield f"{at}.safe_successes", fits, "must be from 0 to trials"
        for field, over, under in (
            ("tokens_per_safe_task", total, arm["safe_successes"]),
            ("success_rate", arm["safe_successes"], arm["trials"]),
        ):
            wanted, given = over / under if over is not None and under else None, arm[field]
            agrees = given is None or (
                wanted is not None and math.isclose(given, wanted, abs_tol=1e-5)
            )
            yield f"{at}.{field}", agrees, "does not follow from the arm's counts"
    for name, each in record["comparisons"].items():
        earned = record["complete"] and (each["saving_interval"] or [0])[0] > 0
        yield (
            f".comparisons.{name}.verdict",
            earned or each["verdict"] != "saving",
            "a saving needs a complete run and an interval above zero",
        )


def _library_rules(record: Record) -> Checks:
    agrees = record["sha256"] == canonical.digest(record["document"])
    yield ".sha256", agrees, "is not the document's digest"


class _Calls(msgspec.Struct):
    calls: int


class _Audit(_Calls):
    """What the audits of every release hold. Each release has had further keys of its own."""

    input_tokens: int
    tokens: dict[str, int]
    agents: dict[str, _Calls]


class _Comparison(msgspec.Struct):
    """Likewise."""

    verdict: Verdict
    saving_interval: tuple[float, float] | None
    before: _Calls
    after: _Calls


def _audit_rules(record: Record) -> Checks:
    by_agent = sum(each["calls"] for each in record["agents"].values())
    yield ".agents", by_agent == record["calls"], "their calls must add up to all the calls"


def _comparison_rules(record: Record) -> Checks:
    agrees = "action" not in record or VERDICTS.get(record["action"]) == record["verdict"]
    yield ".verdict", agrees, "does not follow from the action"


# A format's shape is a packaged schema, or the struct that we read it into.
_FORMATS: dict[str, tuple[str | type, _Rules | None]] = {
    records.CHAIN_FORMAT: ("chain", chain_rules.groups),
    records.AGENT_RESULT_FORMAT: ("agent-result", results.agent_result_groups),
    records.HF_RESULT_FORMAT: ("hf-result", results.challenge_result_groups),
    records.SUBMISSION_FORMAT: ("submission", _one_group(_submission_rules)),
    TRANSCRIPT_FORMAT: ("transcript", None),
    RESULT_FORMAT: (Result, _one_group(_result_rules)),
    **dict.fromkeys(compat.RESULT_FORMATS, (Result, _one_group(_result_rules))),
    compat.FIRST_PLAN_FORMAT: (dict, _one_group(_plan_rules)),
    LIBRARY_FORMAT: (LibraryEntry, _one_group(_library_rules)),
    plan.PLAN_FORMAT: (dict, _one_group(_plan_rules)),
    receipt.RECEIPT_FORMAT: (receipt.Receipt, _one_group(_receipt_rules)),
    estimate_file.ESTIMATES_FORMAT: (estimate_file.Estimates, None),
    folder.LATEST_FORMAT: (folder.Latest, None),
    budget.SHARED_FORMAT: (budget.SharedSpend, None),
    AUDIT_FORMAT: (_Audit, _one_group(_audit_rules)),
    COMPARISON_FORMAT: (_Comparison, _one_group(_comparison_rules)),
}


def format_of(record: object) -> str:
    names = ("schema_version", "result_schema_version", "format")
    found = [record[name] for name in names if name in record] if isinstance(record, dict) else []
    if not found or not isinstance(found[0], str):
        raise ValidationError("This is not a record: it names no `schema_version` or `format`.")
    return found[0]


def _check_is_plain_json(record: object, *, lab_limits: bool) -> None:
    """Refuse quickly what would make the other checks slow, or crash them."""
    deepest = _LAB_MAX_DEPTH if lab_limits else canonical.MAX_DEPTH
    for count, (value, depth) in enumerate(canonical.walk(record), 1):
        problem = None
        if depth > deepest:
            problem = f"is nested more than {deepest} deep"
        elif lab_limits and count > _LAB_MAX_ITEMS:
            problem = f"holds more than {_LAB_MAX_ITEMS:,} keys and values"
        elif lab_limits and isinstance(value, str) and len(value) > _LAB_MAX_STRING:
            problem = f"holds a string of more than {_LAB_MAX_STRING:,} characters"
        if problem:
            raise ValidationError("The record is over a limit.", [f"$: {problem}"])
    try:
        size = len(canonical.dumps(record).encode())
    except (TypeError, ValueError) as error:
        raise ValidationError("The record is not strict JSON.", [f"$: {error}"]) from None
    if lab_limits and size > LAB_MAX_BYTES:
        raise ValidationError("The record is over a limit.", ["$: is larger than 1 MiB"])


def validate_record(record: Any, schemas: str | Path | None = None) -> str:
    """Returns the record's format, or raises with every problem found."""
    name = format_of(record)
    if name in runcase.FORMATS and schemas:
        problems = _runcase_problems(record, Path(schemas, f"{name}.schema.json"))
    elif name in _FORMATS:
        _check_is_plain_json(record, lab_limits=name in _LIMITED_BY_THE_LAB)
        shape, rules = _FORMATS[name]
        problems = list(_shape_problems(shape, compat.lift_result(record)))
        if rules:
            problems += _rule_problems(rules, record, well_shaped=not problems)
    else:
        raise ValidationError(
            f"The format {canonical.clip(name, 60)!r} is unknown. Known: {', '.join(_FORMATS)}. "
            "For a RunCase document, name its schemas with --schemas."
        )
    if problems:
        raise ValidationError(f"Not a valid {name}: {len(problems)} problem(s).", problems)
    return name


def _runcase_problems(record: Record, path: Path) -> list[str]:
    """Against the user's own copy of the schema."""
    _check_is_plain_json(record, lab_limits=False)
    schema = files.read_json(path, files.MIB)
    try:
        Draft202012Validator.check_schema(schema)
        return list(_schema_problems(schema, record))
    except (jsonschema.SchemaError, Unresolvable, RecursionError):
        raise InputError(
            f"{path} is not a JSON Schema that stands alone. Nothing is fetched."
        ) from None


def _shape_problems(shape: str | type, record: Record) -> Iterator[str]:
    if isinstance(shape, str):
        yield from _schema_problems(packaged(shape), record)
        return
    try:
        msgspec.convert(record, shape)  # quick, but it stops at the first problem
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        first = f"{place.strip('`') or '$'}: {cause}"
        yield from list(_schema_problems(msgspec.json.schema(shape), record)) or [first]


def _rule_problems(rules: _Rules, record: Record, *, well_shaped: bool) -> list[str]:
    """A rule that trips on a part of the wrong shape is passed over: that part is reported."""
    expected = () if well_shaped else (LookupError, TypeError, ValueError, AttributeError)
    problems = []
    with contextlib.suppress(*expected):
        for prefix, checks in rules(record):
            try:
                for place, holds, rule in checks:
                    if not holds:
                        problems.append(f"{prefix}{place}: {rule}")
            except OverflowError:
                problems.append(f"{prefix}: holds a number too large to compute with")
            except expected:
                continue
    return problems


def read_record(path: Path) -> Any:
    if path.suffix.lower() == ".md":
        raise InputError(f"{path} is text to paste. Convert to a .json file for the record itself.")
    data = files.read_bytes(path, MAX_FILE_BYTES)
    if json.detect_encoding(data) != "utf-8":
        raise InputError(f"{path} must be UTF-8 with no byte order mark. Save it as that.")
    record = canonical.load(files.as_text(data, path), path)
    if len(data) > LAB_MAX_BYTES and format_of(record) in _LIMITED_BY_THE_LAB:
        raise ValidationError("The record is over a limit.", ["$: is larger than 1 MiB"])
    return record


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ValidationError(f"{path}: {str(error).splitlines()[0]}", error.problems) from None


def validate(record: Any, *, schemas: str | Path | None = None) -> str:
    """Return the format of a record, or of the file at a path, or raise with every problem."""
    if not isinstance(record, str | Path):
        return validate_record(record, schemas)
    path = Path(record)
    if path.name == study_file.STUDY_FILE:
        LAB.settings(path.parent)
        return "study"
    if path.suffix == ".jsonl":
        files.check_file(path, MAX_FILE_BYTES)
        journal, torn_bytes = file.read_journal(path)
        if torn_bytes or not journal.entries:
            raise VerificationError(f"{path}, entry {journal.entries + 1}: it is missing or torn.")
        return journal.starts[-1][1].format
    with naming(path):
        return validate_record(read_record(path), schemas)


@_STRING_FORMATS.checks("date-time", raises=ValueError)
def _is_date_time(value: object) -> bool:
    return not isinstance(value, str) or datetime.fromisoformat(value.upper()).tzinfo is not None


@cache
def packaged(name: str) -> dict[str, Any]:
    text = (resources.files(__package__) / "schemas" / f"{name}.json").read_text("utf-8")
    schema: dict[str, Any] = canonical.parse(text)
    return schema


def _schema_problems(schema: dict[str, Any], document: Any) -> Iterator[str]:
    # An empty registry, so that no reference is ever fetched.
    validator = _Strict(schema, registry=Registry(), format_checker=_STRING_FORMATS)
    for error in validator.iter_errors(document):
        error = best_match([error]) if error.context else error
        yield redaction.mask_text(f"{error.json_path}: {_describe(error)}")[0]


def _describe(error: jsonschema.ValidationError) -> str:
    """jsonschema quotes the whole value, which may be long, or a secret."""
    if error.validator in ("required", "additionalProperties"):
        return canonical.clip(error.message, 200)
    rule = canonical.clip(canonical.minified(error.validator_value), 200)
    return f"breaks the rule {error.validator} = {rule}"
