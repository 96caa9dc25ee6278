"""Validates Lab records and our own files. The format is read from the record."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from urusilla_core.analysis.result import RESULT_FORMAT, Result
from urusilla_core.analysis.transcript import TRANSCRIPT_FORMAT
from urusilla_core.base import canonical, compat, files
from urusilla_core.base.errors import InputError, ValidationError, VerificationError
from urusilla_core.lab.evidence import shapes
from urusilla_core.lab.records import chain_rules, result_rules
from urusilla_core.lab.records.rules import (
    AGENT_RESULT_FORMAT,
    CHAIN_FORMAT,
    HF_RESULT_FORMAT,
    SUBMISSION_FORMAT,
    Checks,
    Group,
    Record,
)
from urusilla_core.lab.seam import LAB
from urusilla_core.running import budget
from urusilla_core.running.journal import file, folder
from urusilla_core.study import estimate_file, plan, receipt, stored_plan
from urusilla_core.study.settings import study_file

LIBRARY_FORMAT = "urusilla-lab-library-entry/1"

LAB_MAX_BYTES = files.MIB
MAX_FILE_BYTES = 512 * files.MIB
_MAX_DEPTH = 64
_LAB_MAX_DEPTH, _LAB_MAX_ITEMS, _LAB_MAX_STRING = 32, 50_000, 65_536
_LIMITED_BY_THE_LAB = (CHAIN_FORMAT, AGENT_RESULT_FORMAT)
_Rules = Callable[[Record], Iterable[Group]]


class LibraryEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: str
    sha256: str
    redactions: list[str]
    document: dict[str, Any]


def _one_group(checks: Callable[[Record], Checks]) -> _Rules:
    return lambda record: [("$", partial(checks, record))]


def _no_rules(_: Record) -> Iterable[Group]:
    return ()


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
        yield (
            f"{at}.total_tokens",
            (total is None) == (arm["unknown_calls"] > 0),
            "is null exactly when a call is unknown",
        )
        yield (
            f"{at}.safe_successes",
            0 <= arm["safe_successes"] <= arm["trials"],
            "must be from 0 to trials",
        )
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
    yield (
        ".sha256",
        record["sha256"] == canonical.digest(record["document"]),
        "is not the document's digest",
    )


# A format's shape is a packaged schema, or the struct that we read it into.
_FORMATS: dict[str, tuple[str | type, _Rules]] = {
    CHAIN_FORMAT: ("chain", chain_rules.groups),
    AGENT_RESULT_FORMAT: ("agent-result", result_rules.agent_result_groups),
    HF_RESULT_FORMAT: ("hf-result", result_rules.challenge_result_groups),
    SUBMISSION_FORMAT: ("submission", _one_group(_submission_rules)),
    TRANSCRIPT_FORMAT: ("transcript", _no_rules),
    RESULT_FORMAT: (Result, _one_group(_result_rules)),
    compat.RESULT_FORMAT: (Result, _one_group(_result_rules)),
    compat.PLAN_FORMAT: (dict, _one_group(_plan_rules)),
    LIBRARY_FORMAT: (LibraryEntry, _one_group(_library_rules)),
    plan.PLAN_FORMAT: (plan.Plan, _one_group(_plan_rules)),
    receipt.RECEIPT_FORMAT: (receipt.Receipt, _one_group(_receipt_rules)),
    estimate_file.ESTIMATES_FORMAT: (estimate_file.Estimates, _no_rules),
    folder.LATEST_FORMAT: (folder.Latest, _no_rules),
    budget.SHARED_FORMAT: (budget.SharedSpend, _no_rules),
}


def format_of(record: object) -> str:
    names = ("schema_version", "result_schema_version", "format")
    found = [record[name] for name in names if name in record] if isinstance(record, dict) else []
    if not found or not isinstance(found[0], str):
        raise ValidationError("This is not a record: it names no `schema_version` or `format`.")
    return found[0]


def check_is_plain_json(record: object, *, lab_limits: bool = False) -> None:
    """Refuse quickly what would make the other checks slow, or crash them."""
    deepest = _LAB_MAX_DEPTH if lab_limits else _MAX_DEPTH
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


def validate_record(record: Any) -> str:
    """Returns the record's format, or raises with every problem found."""
    name = format_of(record)
    if name not in _FORMATS:
        raise ValidationError(
            f"The format {canonical.clip(name, 60)!r} is unknown. Known: {', '.join(_FORMATS)}. "
            "For a RunCase document, name its schemas with --schemas."
        )
    check_is_plain_json(record, lab_limits=name in _LIMITED_BY_THE_LAB)
    shape, rules = _FORMATS[name]
    problems = list(_shape_problems(shape, record))
    problems += _rule_problems(rules, record, well_shaped=not problems)
    return require_none(name, problems)


def require_none(name: str, problems: list[str]) -> str:
    if problems:
        raise ValidationError(f"Not a valid {name}: {len(problems)} problem(s).", problems)
    return name


def _shape_problems(shape: str | type, record: Record) -> Iterator[str]:
    if isinstance(shape, str):
        yield from shapes.problems(shapes.packaged(shape), record)
        return
    try:
        msgspec.convert(record, shape)  # quick, but it stops at the first problem
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        first = f"{place.strip('`') or '$'}: {cause}"
        yield from list(shapes.problems(msgspec.json.schema(shape), record)) or [first]


def _rule_problems(rules: _Rules, record: Record, *, well_shaped: bool) -> list[str]:
    """A rule that trips on a part of the wrong shape is passed over: that part is reported."""
    expected = () if well_shaped else (LookupError, TypeError, ValueError, AttributeError)
    problems = []
    with contextlib.suppress(*expected):
        for prefix, checks in rules(record):
            try:
                for place, holds, rule in checks():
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


def validate_file(path: Path, check: Callable[[Any], str] = validate_record) -> str:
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
        return check(read_record(path))
