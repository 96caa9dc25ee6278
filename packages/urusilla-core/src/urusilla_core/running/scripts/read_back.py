"""Judges a sender's messages by reading them back and comparing them with its facts."""

import textwrap
from collections.abc import Iterator
from functools import cache
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError, UrusillaError
from urusilla_core.formats import registry
from urusilla_core.formats.base import Format, without_fields
from urusilla_core.running.journal.entries import ReadBack, Reading
from urusilla_core.running.journal.index import JournalIndex
from urusilla_core.running.scripts.replay import replay
from urusilla_core.running.scripts.trial import Written
from urusilla_core.study.grading import replies
from urusilla_core.study.grading.word_index import WordIndex, spell
from urusilla_core.study.plan import Plan

_UNREADABLE = (ValueError, RecursionError, UrusillaError)


def unread(plan: Plan, journal: JournalIndex) -> Iterator[ReadBack]:
    """An entry for each finished trial whose messages the journal has not judged."""
    if not plan.sender:
        return
    find = cache(_installed)
    for trial in replay(plan, journal).trials():
        written = trial.outcome.written if trial.outcome else ()
        if len(written) > len(journal.readings.get(trial.key, ())):
            rendering = plan.renderings[trial.steps[0].ask.rendering]
            form = find(rendering.format)
            readings = (judge(form, w, rendering.drop) if form else "not-judged" for w in written)
            yield ReadBack(trial.key, tuple(readings))


def _installed(name: str) -> Format | None:
    try:
        return registry.find(name)
    except InputError:
        return None


def judge(form: Format, written: Written, drop: tuple[str, ...]) -> Reading:
    relay, text = written.relay, replies.visible(written.text).replace("\r\n", "\n")
    if not text:
        return "broke-format"
    try:
        value = form.read_written(text)
    except _UNREADABLE:
        if not form.is_prose:
            return "broke-format"
        value = text
    if not relay.is_data:  # prose has no one structure to compare with
        return "faithful" if relay.facts.strip() in (text, value) else "not-judged"
    facts = without_fields(canonical.parse(relay.facts), drop)
    if canonical.same(value, facts):
        return "faithful"
    if form.is_prose:
        return _judge_prose(text, facts)
    # YAML and TOON read any sentence as one string, and "Here it is:" as a field.
    lost_structure = isinstance(facts, dict | list) and not isinstance(value, dict | list)
    is_broken = lost_structure or _follows_a_preamble(form, text, facts)
    return "broke-format" if is_broken else "changed-facts"


def _follows_a_preamble(form: Format, text: str, facts: Any) -> bool:
    preamble, _, rest = text.partition("\n")
    if not preamble.rstrip().endswith(":"):
        return False
    try:
        value = form.read_written(textwrap.dedent(rest).strip("\n"))
    except _UNREADABLE:
        return False
    return canonical.same(value, facts)


def _judge_prose(text: str, facts: Any) -> Reading:
    """A missing value is a loss. That all are there does not show that they still belong."""
    words = WordIndex([text])
    values = canonical.leaves(facts)
    is_lossy = any(words.lacks(each) and not words.may_hold(spell(each)) for each in values)
    return "changed-facts" if is_lossy else "not-judged"
