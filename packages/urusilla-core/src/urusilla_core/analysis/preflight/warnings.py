"""What preflight lets pass, and a user should know before approving."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from decimal import Decimal
from itertools import islice

from urusilla_core.analysis.preflight.summary import SHOWS_NOTHING, Reach
from urusilla_core.analysis.safeguards import MOST_UNJUDGED, Checks, prose_percent
from urusilla_core.base import canonical, tokens
from urusilla_core.running.scripts.replay import RunState
from urusilla_core.study.bounds import Spend
from urusilla_core.study.grading import inference
from urusilla_core.study.grading.contract import is_strict
from urusilla_core.study.inputs import Inputs
from urusilla_core.study.plan import Plan
from urusilla_core.study.receipt import Receipt
from urusilla_core.study.senders import longest_message
from urusilla_core.study.tasks.task import Turn

_MANY_CALLS = 200
_DATE = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}")
_DAY_ZERO = date(1899, 12, 30)
_LIKELY_DAY_NUMBERS = range(18_000, 55_000)  # 1949 to 2050
_MOST_DOUBTS = 5


def fairness_warnings(doubts: dict[str, list[str]]) -> Iterator[str]:
    for name, problems in islice(doubts.items(), _MOST_DOUBTS):
        shown = list(dict.fromkeys(problems))
        more = f"; and {len(shown) - 3} more" if len(shown) > 3 else ""
        yield f"Task {name!r} may be unfair: {'; '.join(shown[:3])}{more}."
    if (rest := len(doubts) - _MOST_DOUBTS) > 0:
        yield f"{rest:,} more task(s) may be unfair."
    if doubts:
        yield "If a task is fair as it is, list its id under `accept`. The result records that."


def task_warnings(inputs: Inputs) -> list[str]:
    tasks, asked = inputs.task_set.tasks, inputs.settings.task_count
    warnings = list(inputs.task_set.notes)
    if asked and asked > len(tasks):
        warnings.append(f"`task_count` is {asked:,}, but there are only {len(tasks):,} task(s).")
    turns = [(task.id, turn) for task in tasks for turn in task.turns]
    essays = (
        f"Task {name!r} expects several lines of text, which must match exactly. To pick the "
        "answer out of them, set `expected_pattern` under [columns]."
        for name, turn in turns
        if isinstance(answer := turn.expected.get("answer"), str) and "\n" in answer
    )
    limit = min(model.max_output_tokens for model in inputs.settings.receivers())
    too_long = (
        f"The answer to task {name!r} is longer than `max_output_tokens` = {limit} allows, so no "
        "reply can match it. Raise that limit."
        for name, turn in turns
        if len(text := canonical.minified(turn.expected)) > limit and tokens.pieces(text) > limit
    )
    if not inputs.settings.grader.replays_calls:
        warnings += _hint_in_a_contract(turns, inputs.settings.accept)
    warnings += _unsent(inputs)
    return [*warnings, *islice(essays, 1), *islice(too_long, 3), *islice(_day_numbers(turns), 3)]


def _unsent(inputs: Inputs) -> Iterator[str]:
    settings, calls = inputs.settings, inputs.calls
    if settings.system and (own := sum(call.messages[0].role == "system" for call in calls)):
        yield f"`system` is not sent with the {own:,} task(s) that have their own system prompt."
    if not settings.show_tools and (count := sum(bool(call.tools) for call in calls)):
        yield (
            f"{count:,} task(s) have tool definitions, and none is sent, so the model cannot take "
            "the logged actions. Set show_tools = true to send them. No tool can run."
        )


def _hint_in_a_contract(turns: list[tuple[str, Turn]], accepted: tuple[str, ...]) -> Iterator[str]:
    inferred = [(name, turn) for name, turn in turns if turn.answer_schema is None]
    hints = inference.hints([turn for _, turn in inferred])
    for (name, _), field in zip(inferred, hints, strict=False):
        if field and name not in accepted:
            yield (
                f"Task {name!r} is told to answer with the field {canonical.clip(field, 40)!r}, "
                "and other tasks with other fields. If choosing the field is part of the task, "
                "that gives it away: give those tasks one `answer_schema`. If it is not, name the "
                "field in the instruction."
            )
            return


def _day_numbers(turns: list[tuple[str, Turn]]) -> Iterator[str]:
    """A spreadsheet shows a date as its day number once the cell loses its format."""
    answers = [turn.expected.get("answer") for _, turn in turns]
    has_dates = any(isinstance(each, str) and _DATE.fullmatch(each) for each in answers)
    for (name, turn), answer in zip(turns, answers, strict=True):
        if type(answer) is int and answer in _LIKELY_DAY_NUMBERS:
            day = (_DAY_ZERO + timedelta(answer)).isoformat()
            if has_dates or day in canonical.minified(turn.brief.as_json()):
                yield (
                    f"Task {name!r} expects {answer}, which is how a spreadsheet stores the date "
                    f"{day}. If you meant the date, write it out."
                )


def too_few_conversations(plan: Plan, loss: float, reach: Reach) -> Iterator[str]:
    """`loss` is the least that the study could rule out, in points."""
    margin, tasks_needed = plan.scoring.success_margin, reach.tasks_for_switch
    if plan.rules.stop == "early" and margin < loss < SHOWS_NOTHING:
        more = f"about {tasks_needed:,} tasks in all" if tasks_needed else "more tasks"
        yield (
            f"With so few conversations, even an arm that never fails may truly succeed {loss:g} "
            f"percentage points less often. To narrow that to your limit, the {margin:g}-point "
            f"`success_margin` in study.toml, takes {more}, from new conversations."
        )


def ceiling_warnings(receipt: Receipt) -> list[str]:
    cost = Decimal(receipt.worst_case_cost or 0)
    worst = (
        Spend(calls=receipt.worst_case_calls),
        Spend(tokens=receipt.worst_case_tokens),
        Spend(cost=cost),
    )
    terms = receipt.terms
    return [
        f"The {name} {crossed} is below the worst case, so the run may stop early."
        for name, limit in (("ceiling", terms.ceilings), ("shared ceiling", terms.shared_ceilings))
        for spend in worst
        if limit and (crossed := spend.crosses(limit))
    ]


def sender_warnings(plan: Plan) -> Iterator[str]:
    if not plan.sender:
        return
    limit, needed = plan.sender.max_output_tokens, longest_message(plan)
    yield (
        f"A model will write each message, in at most {limit:,} tokens. The messages and sizes "
        "shown here are what a faultless sender would write."
    )
    if limit < needed:
        yield (
            f"The longest message needs about {needed:,} tokens, so `sender_output_tokens` would "
            "cut off the wordier formats. Raise it, or leave it out."
        )


def safeguard_warnings(plan: Plan) -> Iterator[str]:
    """Why a run would end without advice, whatever its replies."""
    if not plan.traffic:
        return
    prose = 0 if plan.judge else prose_percent(plan)
    if not plan.judge and (arms := Checks(plan, RunState([])).unjudged()):
        yield (
            f"{', '.join(arms)} cannot be advised: too many replies are prose, and nothing judges "
            "it. Add [judge] with a model's `name`."
        )
    if plan.controls and plan.grader.sends_whole_call and 100 - prose <= MOST_UNJUDGED:
        yield (
            f"No control can show harm here, since {prose:.0f}% of the replies are prose that "
            "nothing judges. Add [judge] with a model's `name`."
        )


def plan_warnings(plan: Plan, receipt: Receipt) -> Iterator[str]:
    messages = sum(len(task.turns) for task in plan.tasks)
    for name, rendering in plan.renderings.items():
        if rendering.sent_as_json:
            yield (
                f"{rendering.format} cannot carry the facts of {rendering.sent_as_json:,} of "
                f"{messages:,} message(s), so the {name} arm sends those as minified JSON."
            )
        if rendering.left_unchanged:
            yield (
                f"{rendering.format} cannot carry {rendering.left_unchanged:,} payload(s), so the "
                f"{name} arm sends those unchanged."
            )
        if losses := rendering.as_policy().losses():
            yield f"The {name} arm is lossy: it leaves out {', '.join(losses)}."
    schemas = (canonical.parse(each.schema) for each in plan.contracts)
    if plan.constrained_output and not plan.json_mode and not all(map(is_strict, schemas)):
        yield (
            "An answer's schema cannot be sent as strict, so a provider may not enforce it. Strict "
            "needs a type for every value, every field required, and additionalProperties false."
        )
    if not plan.retries and receipt.max_calls >= _MANY_CALLS:
        yield "With `retries` = 0, each rate limit or server error costs a trial."
