"""Judges a sender's messages by reading them back and comparing them with its facts."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from urusilla_core import canonical
from urusilla_core.conversation.replay import replay
from urusilla_core.conversation.trial import Written
from urusilla_core.errors import InputError, UrusillaError
from urusilla_core.formats import registry
from urusilla_core.formats.base import Format, without_fields
from urusilla_core.journal.entries import ReadBack, Reading
from urusilla_core.journal.index import JournalIndex
from urusilla_core.scoring import replies
from urusilla_core.study.plan import Plan


def unread(plan: Plan, journal: JournalIndex) -> Iterator[ReadBack]:
    """An entry for each finished trial whose messages the journal has not judged."""
    find = cache(_installed)
    for trial in replay(plan, journal).trials() if plan.sender else ():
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
    relay, text = written.relay, replies.visible(written.text)
    if not text:
        return "broke-format"
    if not relay.is_data:  # prose has no one structure to compare with
        return "faithful" if text == relay.facts.strip() else "not-judged"
    facts = without_fields(canonical.parse(relay.facts), drop)
    try:
        value = without_fields(form.read_written(text), drop)
    except (ValueError, RecursionError, UrusillaError):
        return _judge_prose(text, facts) if form.is_prose else "broke-format"
    if canonical.same(value, facts):
        return "faithful"
    if form.is_prose:
        return _judge_prose(text, facts)
    # YAML and TOON read any sentence as one string.
    lost_structure = isinstance(facts, dict | list) and not isinstance(value, dict | list)
    return "broke-format" if lost_structure else "changed-facts"


def _judge_prose(text: str, facts: Any) -> Reading:
    """A missing value is certain. That all are there does not show that they still belong."""
    held = (each for each, _ in canonical.walk([facts]) if isinstance(each, dict | list))
    values = (v for each in held for v in (each.values() if isinstance(each, dict) else each))
    words, folded = (str(v).casefold() for v in values if type(v) in (str, int)), text.casefold()
    spelled = ((word, canonical.minified(word)[1:-1]) for word in words)
    is_whole = all(plain in folded or escaped in folded for plain, escaped in spelled)
    return "not-judged" if is_whole else "changed-facts"
