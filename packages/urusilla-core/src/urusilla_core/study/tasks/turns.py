"""Reads one turn of a task from its fields, as we or other evaluation tools write them."""

import contextlib
import re
import time
from string import ascii_uppercase
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.chat import Request
from urusilla_core.chat.shapes import read_messages
from urusilla_core.chat.wire import is_chat
from urusilla_core.formats.registry import RAW
from urusilla_core.study.tasks import cells
from urusilla_core.study.tasks.columns import Columns, column_key
from urusilla_core.study.tasks.task import Brief, Turn, as_answer, check_arm_name

_PATTERN_SECONDS = 1.0  # for one answer
_ALL_PATTERNS_SECONDS = 10.0
_ASSERTION = re.compile(
    r"(?s)((?:not-)?(?:equals|i?contains(?:-\w+)?|is-\w+|regex|starts-with|similar|llm-rubric|grade"
    r"|javascript|python|fn|eval|file|factuality|levenshtein|rouge-n|bleu|model-graded-[\w-]+"
    r"|answer-relevance|g-eval|classifier|cost|latency)(?:\([0-9.]+\))?)(?::\s*(.*))?"
)
_CHOICES_NOT_SENT = (
    "The column `choices` is not sent, since the answers are no letters or numbers of choices. To "
    'send it as lettered options, set choices = "choices" under [columns].'
)
_PATTERN_OVER_ASSERTIONS = (
    "Some answers look like promptfoo assertions. What `expected_pattern` picks from the whole "
    "cell is compared by value, whatever kind of assertion it names."
)
_ARRAY_AS_TEXT = (
    "Some answers look like arrays without commas, such as [0 1 2], and are compared as text. To "
    "compare them as lists, write them as JSON."
)
_STRING_AS_TEXT = "Some answers are text that `numbers` cannot read, and are scored as written."


class MissingField(ValueError):
    def __init__(self, name: str) -> None:
        super().__init__(f"`{name}` is missing")
        self.name = name


class NeedsChoices(Exception):
    """An answer is a choice's letter or number, so no task of the file can do without them."""


class TurnReader:
    def __init__(
        self,
        columns: Columns,
        sources: dict[str, Any],
        first_row: dict[str, Any],
        sends_choices: bool,
        whole_cells: bool,
    ) -> None:
        self._columns = columns
        self._sources = sources
        self._sends_choices = sends_choices
        answers = column_key(sources.get("expected", ""))
        # promptfoo keeps a list of assertions under `assert`, and one in a cell under `__expected`.
        names = [name for name in first_row if column_key(name) == answers]
        self._holds_assertion_lists = "assert" in names
        self._holds_assertion_cells = any(name.startswith("__expected") for name in names)
        self._whole_cells = whole_cells
        self._pattern: Any = None
        self._searching_s = 0.0
        self.notes: dict[str, None] = {}

    def read(self, fields: dict[str, Any], delimiter: str | None) -> Turn:
        fields, history = dict(fields), None
        if is_chat(fields.get("instruction")):
            history, fields["instruction"], reply = _split_chat(fields["instruction"])
            if reply is not None and "expected" not in fields:
                fields["expected"] = cells.structured(reply.strip())
        for name in ("instruction", "expected"):
            if fields.get(name, "") in ("", {}):
                raise MissingField(name)
        schema, forbidden = fields.get("answer_schema"), fields.get("forbidden")
        if schema is not None and not isinstance(schema, dict):
            raise ValueError("`answer_schema` must be a JSON Schema object")
        if isinstance(forbidden, str) and delimiter:
            is_meant = self._columns.forbidden or self._columns.describes_answers(schema)
            if not (is_meant and cells.is_printed_array(forbidden)):
                forbidden = cells.answer(forbidden, self._columns.numbers)
        if not isinstance(forbidden, list):
            forbidden = [] if forbidden is None else [forbidden]
        written = self._written(fields["expected"])
        answers, untyped = self._answers(written, schema, delimiter)
        listing = ""
        if options := self._choices(fields, answers):
            listing, first = _listing(options), self._columns.first_choice
            if first is None and type(answers[0]) is int:
                self.notes[
                    "A number as the answer picks a choice, counting from 0. See `first_choice`."
                ] = None
            answers = [_chosen_label(a, options, first, is_cell=bool(delimiter)) for a in answers]
            if _answer_type(schema) in ("integer", "number"):
                raise ValueError(
                    "the answer is a choice's label, but `answer_schema` wants a number"
                )
        elif isinstance(written, str) and _answer_type(schema) == "string":
            # A cell has no type of its own, so the task's schema outranks how it looks.
            is_settled = self._columns.any_of or isinstance(answers[0], str | dict)
            if not is_settled:
                answers, untyped = [written], False
        facts = fields.get("facts")
        brief = Brief(
            _text(fields["instruction"], "instruction") + listing,
            (facts.strip() or None) if isinstance(facts, str) else facts,
            {name: text + listing for name, text in _authored(fields).items()},
            history,
        )
        expected, *alternatives = map(as_answer, answers)
        return Turn(
            brief, expected, schema, tuple(forbidden), untyped, alternatives=tuple(alternatives)
        )

    def _choices(self, fields: dict[str, Any], answers: list[Any]) -> dict[str, Any] | None:
        """Choices that were mapped as the facts still need labels, if the answer is one."""
        if given := fields.get("choices"):
            if not self._sends_choices:
                is_named = (
                    isinstance(answers[0], str) and isinstance(given, list) and answers[0] in given
                )
                if not (is_named or isinstance(given, str)):
                    raise NeedsChoices
                self.notes[_CHOICES_NOT_SENT] = None
                return None
            is_by_position = _are_positions(self._sources["choices"])
            return lettered(list(given.values()) if is_by_position else given)
        source, facts = self._sources.get("facts", ""), fields.get("facts")
        is_letter = all(isinstance(a, str) and re.fullmatch("[A-Z]", a) for a in answers)
        if isinstance(source, str):
            name, is_number = column_key(source), type(answers[0]) is int
            picks_one = is_letter or (is_number and name == "choices")
            is_list = name in ("choices", "options") and isinstance(facts, list)
            are_choices = is_list and picks_one and answers[0] not in (facts or ())
        else:
            are_choices = is_letter and _are_positions(source)
        if not are_choices or self._columns.choices == "":
            return None
        given = fields.pop("facts")
        return lettered(list(given.values()) if isinstance(given, dict) else given)

    def _written(self, value: Any) -> Any:
        """The answer, taken out of its assertion and picked by `expected_pattern`."""
        if self._whole_cells and isinstance(value, str):
            if _ASSERTION.fullmatch(value):
                self.notes[_PATTERN_OVER_ASSERTIONS] = None
            return self._picked(value)
        is_assertion = (
            self._holds_assertion_cells
            if isinstance(value, str)
            else self._holds_assertion_lists and _is_assert_list(value)
        )
        if is_assertion and (value := _asserted_answer(value)) in (None, ""):
            raise MissingField("expected")
        if not isinstance(value, str):
            return value
        return self._picked(value) if self._columns.expected_pattern else value.strip()

    def _answers(self, value: Any, schema: Any, delimiter: str | None) -> tuple[list[Any], bool]:
        """Every right answer, and whether a number may also be given as text."""
        columns, untyped = self._columns, False
        if isinstance(value, str) and (delimiter or columns.expected_pattern or columns.numbers):
            value = self._typed(value, schema, delimiter)
            untyped = not isinstance(value, dict | list) and columns.numbers != "text"
        if not (columns.any_of and isinstance(value, list)):
            return [value], untyped
        if not value:
            raise MissingField("expected")
        return value, untyped

    def _typed(self, text: str, schema: Any, delimiter: str | None) -> Any:
        columns = self._columns
        try:
            return cells.answer(text, columns.numbers, decimal_commas=delimiter == ";")
        except ValueError:
            if cells.is_printed_array(text) and columns.describes_answers(schema):
                self.notes[_ARRAY_AS_TEXT] = None
            elif not (delimiter or columns.expected_pattern):  # the file itself says it is text
                self.notes[_STRING_AS_TEXT] = None
            else:
                raise
        return text

    def _picked(self, text: str) -> str:
        self._pattern = self._pattern or _compiled(self._columns.expected_pattern or "")
        started = time.monotonic()
        try:
            match = self._pattern.search(text, timeout=_PATTERN_SECONDS)
            self._searching_s += time.monotonic() - started
        except TimeoutError:
            self._searching_s = _ALL_PATTERNS_SECONDS
        if self._searching_s >= _ALL_PATTERNS_SECONDS:
            raise ValueError("`expected_pattern` is too slow. Write one without nested repeats")
        if not (picked := match and (match[match.re.groups] or "").strip()):
            raise ValueError("`expected_pattern` finds nothing in this task's answer")
        return str(picked)


def _compiled(pattern: str) -> Any:
    import regex  # slow to load, and few studies need it

    with contextlib.suppress(regex.error):
        return regex.compile(pattern)
    # `regex` takes `{id}` for fuzzy matching and `[:x:]` for a class. To `re` they are plain text.
    plain = re.sub(
        r"(?s)\\N\{|\\.|(\{(?![0-9]*,?[0-9]*\})|:(?=\]))",
        lambda found: f"\\{found[1]}" if found[1] else found[0],
        pattern,
    )
    try:
        return regex.compile(plain)
    except regex.error as error:
        raise ValueError(f"`expected_pattern` is not usable: {error}") from None


def _answer_type(schema: Any) -> Any:
    """The `type` that a schema gives an answer that is no object."""
    if isinstance(schema, dict) and schema.get("type") == "object":
        properties = schema.get("properties")
        schema = properties.get("answer") if isinstance(properties, dict) else None
    return schema.get("type") if isinstance(schema, dict) else None


def _are_positions(source: Any) -> bool:
    """Longer numbers are headers, such as years."""
    return not isinstance(source, str) and all(name.isdigit() and len(name) < 3 for name in source)


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"`{name}` must be text that is not empty")
    return value.strip()


def _authored(fields: dict[str, Any]) -> dict[str, str]:
    arms = fields.get("arms") or {}
    if not isinstance(arms, dict):
        raise ValueError(
            "`arms` must map each arm's name to its text. For one column an arm, set "
            'arms = { name = "Column" } under [columns]'
        )
    for name in arms:
        check_arm_name(name)
    authored = {name: _text(text, f"arms.{name}") for name, text in arms.items()}
    return authored | ({RAW: _text(fields["raw"], "raw")} if fields.get("raw") else {})


def _asserted_answer(value: Any) -> Any:
    """The answer in a promptfoo assertion, given as a cell or as an `assert` list."""
    advice = ""
    if isinstance(value, str):
        if not (assertion := _ASSERTION.fullmatch(value)):
            return value
        value = [{"type": assertion[1], "value": assertion[2]}]
        advice = ". If the cell holds the answer, pick it with `expected_pattern` under [columns]"
    kinds = [str(each.get("type")) for each in value]
    if kinds != ["equals"]:
        raise ValueError(
            f"the assertion {canonical.clip(' and '.join(kinds), 60)!r} cannot be scored, since "
            f"answers are compared by value. Make it one `equals`, or remove the task{advice}"
        )
    return value[0].get("value")


def _is_assert_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) and "type" in v for v in value)


def _split_chat(messages: Any) -> tuple[Request | None, str, str | None]:
    """The history, the user's last message, and the assistant's answer to it if there is one."""
    chat = [message.plain() for message in read_messages(messages)]
    answer = chat.pop().text if chat[-1].role == "assistant" else None
    if not chat or chat[-1].role != "user" or chat[-1].has_media:
        raise ValueError("its messages must end with the user's text, or with the answer to that")
    *history, last = chat
    return Request(tuple(history)) if history else None, last.text, answer


def lettered(choices: Any) -> dict[str, Any]:
    if isinstance(choices, dict) and isinstance(choices.get("text"), list):
        labels = choices.get("label") or ascii_uppercase
        return dict(zip(map(str, labels), choices["text"], strict=False))
    if isinstance(choices, dict) and all(len(label) == 1 for label in choices):
        return choices
    options = list(choices.values()) if isinstance(choices, dict) else choices
    if not isinstance(options, list) or not 2 <= len(options) <= len(ascii_uppercase):
        raise ValueError(
            '`choices` must be a list of 2 to 26 options; set choices = "" to use none'
        )
    return dict(zip(ascii_uppercase, options, strict=False))


def _listing(options: dict[str, Any]) -> str:
    lines = (
        f"{k}. {v if isinstance(v, str) else canonical.minified(v)}" for k, v in options.items()
    )
    return "\n".join(["", *lines, "Answer with the label of the right choice."])


def is_label_or_number(answer: Any, options: dict[str, Any]) -> bool:
    """Whether counted from 0 or from 1."""
    if isinstance(answer, str):
        return answer.strip("().").upper() in options
    return type(answer) is int and 0 <= answer <= len(options)


def _chosen_label(answer: Any, options: dict[str, Any], first: int | None, *, is_cell: bool) -> str:
    """The answer may be a label, a choice itself, or a choice's number."""
    labels = list(options)
    same = [
        label
        for label, option in options.items()
        if canonical.same(option, answer) or (is_cell and str(option) == str(answer))
    ]
    if isinstance(answer, str) and (label := answer.strip("().").upper()) in options:
        return label
    if type(answer) is int and (first is not None or not same):
        if 0 <= answer - (first or 0) < len(labels):
            return labels[answer - (first or 0)]
    elif type(answer) is int and is_cell and answer < len(labels):
        raise ValueError(
            f"the answer {answer} is both a choice and a choice's number. If it is the number, set "
            "`first_choice` to 0 or 1 under [columns]; if not, give the choice's letter"
        )
    elif len(same) == 1:
        return same[0]
    raise ValueError(
        f"the answer {canonical.clip(canonical.minified(answer), 60)} picks none of its "
        f"{len(labels)} choices. If they are numbered from 1, set first_choice = 1 under "
        '[columns]. If they are no choices, set choices = ""'
    )
