"""Infers answer contracts from all of a study's answers, so that none points at its own."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.study.grading.contract import Schema
from urusilla_core.study.grading.word_index import words_of
from urusilla_core.study.tasks.task import Turn, closed_object

Fields = frozenset[str]
_MOST_LISTED_FIELDS = 24
_YES = ("true", '"true"', '"yes"')
_LEAD = re.compile(r"[^:\n]{1,300}(?::\s|\n)")  # a question, with its case after it
_TYPE_NAMES = {
    dict: "object",
    list: "array",
    str: "string",
    int: "number",  # "integer" would tell the model that the answer is whole
    float: "number",
    bool: "boolean",
    type(None): "null",
}


def infer(turns: Sequence[Turn]) -> dict[Fields, str]:
    """One contract for all answers with the same fields.

    Where the choice of field is itself the answer, as with {"billing": true} and
    {"network": true}, those answers get one contract that requires no field.
    """
    groups: dict[Fields, list[Turn]] = defaultdict(list)
    for turn in turns:
        groups[frozenset(turn.expected)].append(turn)
    schemas = {
        fields: _covering(
            [answer for turn in group for answer in (turn.expected, *turn.alternatives)]
        )
        for fields, group in groups.items()
    }
    if len(groups) > 1:
        for rivals in _rivals(groups):
            schemas |= dict.fromkeys(rivals, _either([t for each in rivals for t in groups[each]]))
    return {fields: canonical.minified(schema) for fields, schema in schemas.items()}


def hints(turns: Sequence[Turn]) -> Iterator[str | None]:
    """For each turn, a field that its contract names, but neither its instruction nor every other
    contract. Only the task's author can say whether that gives anything away."""
    if len({frozenset(turn.expected) for turn in turns}) < 2:
        return
    contracts = infer(turns)
    required = {f: frozenset(canonical.parse(c).get("required", ())) for f, c in contracts.items()}
    shared = frozenset.intersection(*required.values())
    for turn in turns:
        own = required[frozenset(turn.expected)] - shared
        yield min(own) if own and not _mentioned(turn, own) else None


def _rivals(groups: dict[Fields, list[Turn]]) -> list[set[Fields]]:
    """Sets of fields that answer one question, so that naming one set would rule out the rest."""
    by_question: dict[object, set[Fields]] = defaultdict(set)
    shared = frozenset.intersection(*groups)
    flags = {fields: _flags(group, fields - shared) for fields, group in groups.items()}
    flag_names = frozenset().union(*flags.values())
    asks_its_own: dict[str, list[bool]] = defaultdict(list)  # by lead
    for fields, group in groups.items():
        for turn in group:
            by_question[turn.brief.instruction].add(fields)
            own = fields - shared
            if flags[fields] and _mentioned(turn, flag_names) != flags[fields]:
                by_question["a flag", 0].add(fields)
            if _named_by_a_fact(turn, own) - _mentioned(turn, own):
                by_question["a name among the facts", 0].add(fields)
            if lead := _LEAD.match(turn.brief.instruction):
                by_question["a lead", lead[0]].add(fields)
                asks_its_own[lead[0]].append(
                    turn.brief.instruction.endswith("?") or bool(_mentioned(turn, own))
                )
    for text, own_questions in asks_its_own.items():
        # A lead such as "Question:" comes before different questions.
        if 2 * sum(own_questions) >= len(own_questions):
            del by_question["a lead", text]
    merged: list[set[Fields]] = []
    for rivals in (each for each in by_question.values() if len(each) > 1):
        overlapping = [each for each in merged if each & rivals]
        merged = [each for each in merged if not each & rivals] + [rivals.union(*overlapping)]
    return merged


def _flags(group: list[Turn], fields: Fields) -> Fields:
    """These fields, if they say nothing but yes."""
    said = (canonical.dumps(turn.expected[name]).lower() for turn in group for name in fields)
    return fields if all(each in _YES for each in said) else frozenset()


def _mentioned(turn: Turn, fields: Fields) -> Fields:
    stems = {word[:5] for word in words_of(turn.brief.instruction)}
    return frozenset(name for name in fields if any(w[:5] in stems for w in words_of(name)))


def _named_by_a_fact(turn: Turn, fields: Fields) -> Fields:
    return fields.intersection(v for v in canonical.leaves(turn.brief.facts) if isinstance(v, str))


def _either(turns: list[Turn]) -> Schema:
    """Lists every field in order of name, unless the list would narrow down a task's facts."""
    values: dict[str, list[Any]] = defaultdict(list)
    from_facts = False
    for turn in turns:
        in_facts = {v for v, _ in canonical.walk(turn.brief.facts) if isinstance(v, str)}
        from_facts |= not in_facts.isdisjoint(turn.expected)
        for name, value in turn.expected.items():
            values[name].append(value)
    if from_facts or len(values) > _MOST_LISTED_FIELDS:
        inner = _covering([value for each in values.values() for value in each])
        return {"type": "object", "additionalProperties": inner}
    required = [name for name in sorted(values) if len(values[name]) == len(turns)]
    properties = {name: _covering(values[name]) for name in sorted(values)}
    return closed_object(properties) | {"required": required}


def _covering(values: list[Any]) -> Schema:
    types = sorted({_TYPE_NAMES[type(value)] for value in values})
    if types in ([], ["null"]):
        return {}
    schema: Schema = {}
    if objects := [value for value in values if isinstance(value, dict)]:
        first = objects[0]
        if first and all(each.keys() == first.keys() for each in objects):
            schema = closed_object({key: _covering([o[key] for o in objects]) for key in first})
        else:
            inner = [value for each in objects for value in each.values()]
            schema = {"additionalProperties": _covering(inner)}
    if "array" in types:
        schema["items"] = _covering([x for each in values if isinstance(each, list) for x in each])
    schema.pop("type", None)
    return {"type": types[0] if len(types) == 1 else types, **schema}
