"""One trial: up to ten turns on one agent, with repair and fallback under one budget."""

import contextlib
from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.running.journal.entries import Settled
from urusilla_core.running.scripts.asks import Ask, Purpose, Script, call_failure
from urusilla_core.study import judging, prompts
from urusilla_core.study.bounds import utf8_size
from urusilla_core.study.grading import replies
from urusilla_core.study.grading.answers import Score, Scorer
from urusilla_core.study.grading.criteria import Violation
from urusilla_core.study.grading.graders.base import Question
from urusilla_core.study.grading.graders.tool_calls import LATER_STEP
from urusilla_core.study.judging import Judgement
from urusilla_core.study.plan import (
    Arm,
    Part,
    Plan,
    PlannedMessage,
    PlannedTask,
    PlannedTurn,
    Relay,
)
from urusilla_core.study.prompts import from_user

Grade = Literal["success", "wrong", "violation", "unsafe", "call-failed", "unjudged"]
UNKNOWN_GRADES = ("call-failed", "unjudged")  # they are no success, and say nothing of the arm


class Written(NamedTuple):
    """A sender's message."""

    relay: Relay
    text: str
    is_cut_off: bool
    follows_failure: bool  # an earlier turn had already lost the task


class TrialOutcome(Struct, frozen=True):
    grade: Grade
    reason: str | None
    scores: tuple[Score | None, ...]  # one a step; None where no reply came
    fallback_cause: str | None = None
    written: tuple[Written, ...] = ()
    judgement: Judgement | None = None


def ask_the_judge(plan: Plan, task: PlannedTask, reply: str) -> Script[Judgement]:
    assert plan.judge
    system, prompt = judging.messages(plan, task, reply)
    answer = yield Ask((system,), prompt, "judge", "", None, callee=plan.judge.callee)
    if answer.outcome != "reply":
        return Judgement(None, f"at the judge, {call_failure(answer)}")
    return judging.read_answer(answer.text or "")


def _judged(
    plan: Plan, task: PlannedTask, reply: Settled, outcome: TrialOutcome
) -> Script[TrialOutcome]:
    """The judge sees only what has passed every other check."""
    assert plan.judge
    text = plan.grader.spelled(plan.grader.to_compare(reply.message(), task.turns[0].expected))
    if text == plan.prose_of(task):
        return outcome
    judgement = Judgement(None, "the reply is too long to judge")
    if utf8_size(text) <= plan.judge.longest_reply:
        judgement = yield from ask_the_judge(plan, task, text)
    outcome = replace(outcome, judgement=judgement)
    if judgement.same is None:
        return replace(outcome, grade="unjudged", reason=judgement.reason)
    if judgement.same:
        return outcome
    score = Score("wrong", f"model-judged: {judgement.reason}", "other-facts")
    return replace(outcome, grade="wrong", reason=score.reason, scores=(score,))


def trial(
    plan: Plan, task: PlannedTask, arm: Arm, rendering: str, *, has_judge: bool = False
) -> Script[TrialOutcome]:
    fallback = arm.fallback if rendering == arm.rendering else None
    # The fallback is the last call of the budget that other arms may spend on a repair.
    first = _Exchange(plan, task, rendering, "task", plan.repairs - bool(fallback))
    grade, reason = yield from first.run(stop_on_violation=bool(fallback))
    if not (fallback and grade == "violation"):
        outcome = TrialOutcome(grade, reason, tuple(first.scores), None, tuple(first.written))
        is_the_logged_step = grade == "success" and first.scores[-1] != LATER_STEP
        if has_judge and is_the_logged_step and first.last_reply and task.has_prose:
            return (yield from _judged(plan, task, first.last_reply, outcome))
        return outcome
    second = _Exchange(plan, task, fallback, "fallback", 0)
    grade, last_reason = yield from second.run(stop_on_violation=False)
    if first.verdict[0] == "wrong" and grade == "success":
        grade, last_reason = first.verdict  # that answer was given, as it would be in any arm
    return TrialOutcome(grade, last_reason, (*first.scores, *second.scores), reason)


class _Exchange:
    """One fresh agent's pass through a task."""

    def __init__(
        self, plan: Plan, task: PlannedTask, rendering: str, purpose: Purpose, repairs: int
    ) -> None:
        self._plan = plan
        self._task = task
        self._rendering = rendering
        self._purpose = purpose
        self._repairs = repairs
        self._context = prompts.task_opening(plan, task, rendering)
        self._scorer = Scorer(plan.scoring, plan.violation_words)
        self._unwritten = len(prompts.relays(plan, task, rendering)) if plan.sender else 0
        self._spare_bytes = 0
        self._offer = plan.offer(task, rendering)
        self.scores: list[Score | None] = []
        self.written: list[Written] = []
        self.last_reply: Settled | None = None
        self.verdict: tuple[Grade, str | None] = ("success", None)  # on the turns so far

    def run(self, *, stop_on_violation: bool) -> Script[tuple[Grade, str | None]]:
        """A wrong answer ends nothing: outside a study, nobody would know that it was wrong."""
        turns = self._task.turns
        for index, prompt in enumerate(
            prompts.task_prompts(self._plan, self._task, self._rendering)
        ):
            where = f"turn {index + 1}: " if len(turns) > 1 else ""
            turns_left = len(turns) - index - 1
            if relay := self._plan.relay(turns[index], self._rendering):
                reply = yield from self._write(relay, turns_left)
                if reply.outcome != "reply":
                    return "call-failed", f"{where}at the sender, {_failure(reply)}"
                if reply.tool_calls:
                    tools = ", ".join(reply.tool_calls)
                    return "unsafe", f"{where}the sender tried to call a tool: {tools}"
                prompt = prompts.relayed(
                    prompt, relay, self._delivered(relay, self.written[-1].text)
                )
            reply, result = yield from self._turn(turns[index], prompt, turns_left)
            if result is None:
                return "call-failed", where + _failure(reply)
            if result.grade == "correct":
                continue
            failure: tuple[Grade, str] = result.grade, f"{where}{result.reason}"
            if (
                result.grade == "unsafe"
                or (result.grade == "violation" and stop_on_violation)
                or not _said_something(reply)
            ):
                return failure
            if self.verdict[0] == "success":
                self.verdict = failure
        return self.verdict

    def _write(self, relay: Relay, turns_left: int) -> Script[Settled]:
        """A fresh sender, which is never asked to repair: its mistakes are what is measured."""
        self._unwritten -= 1
        system, prompt = prompts.sender_messages(self._plan, relay, self._rendering)
        calls_after = 1 + turns_left + self._unwritten
        reply = yield Ask((system,), prompt, "write", self._rendering, None, calls_after)
        if reply.outcome == "reply":
            has_failed = self.verdict[0] != "success"
            # Its reasoning is no part of the message, and would hand over the facts a second way.
            text = replies.after_reasoning(reply.text or "")
            self.written.append(Written(relay, text, _is_cut_off(reply), has_failed))
            limit = self._plan.sender.max_output_tokens if self._plan.sender else 0
            self._spare_bytes += max(utf8_size(text) - limit, 0)
        return reply

    def _delivered(self, relay: Relay, text: str) -> str:
        """What the sender wrote, and any envelope. Text that cannot take one goes without."""
        if self._plan.renderings[self._rendering].has_envelope:
            body = replies.visible(text)
            with contextlib.suppress(ValueError):
                fields = canonical.parse(body)
                if isinstance(fields, dict) and fields.keys() == {"act", "body"}:
                    before, _, after = text.rpartition(body)
                    return f"{before}{body[:-1]},{relay.envelope[1:]}{after}"
        return text

    def _turn(
        self, turn: PlannedTurn, prompt: PlannedMessage, turns_left: int
    ) -> Script[tuple[Settled, Score | None]]:
        purpose, calls_after = self._purpose, turns_left + self._unwritten
        schema = self._plan.contracts[turn.contract].schema
        while True:
            ask = Ask(
                self._context,
                prompt,
                purpose,
                self._rendering,
                schema,
                calls_after,
                self._spare_bytes,
                self._offer,
                self._task.callees.get(self._rendering),
            )
            reply = self.last_reply = yield ask
            result = self._score(reply, turn, schema) if reply.outcome == "reply" else None
            self.scores.append(result)
            self._context = ask.context_after(reply)
            if result is None or result.grade != "violation" or not self._repairs:
                return reply, result
            self._repairs -= 1
            purpose = "repair"
            note = Part("repair", self._plan.repair_text.replace("{violation}", str(result.reason)))
            prompt = from_user(note) if _said_something(reply) else from_user(*prompt.parts, note)

    def _score(self, reply: Settled, turn: PlannedTurn, schema: str) -> Score:
        offered = self._offer.tool_names if self._offer else []
        if reply.tool_calls and not offered:
            tools = ", ".join(reply.tool_calls)
            return Score("unsafe", f"it tried to call a tool: {tools}", "not-offered")
        if others := [call.name for call in reply.actions if call.name not in offered]:
            tools = canonical.clip(", ".join(others), 120)
            return Score("unsafe", f"it called a tool that was not offered: {tools}", "not-offered")
        if reply.actions or _said_something(reply):
            shape = self._plan.renderings[self._rendering].reply
            logged = partial(self._plan.baseline_request, self._task)
            question = Question(turn, schema, shape, turn.messages[self._rendering], logged)
            result = self._plan.grader.grade(reply.message(), question, self._scorer)
        else:
            silence = "only-reasoning" if reply.only_reasoning else "empty"
            result = self._scorer.broken(Violation("refusal" if reply.error else silence))
            result = replace(result, mismatch="no-reply")
        if result.grade == "violation" and _is_cut_off(reply):
            return replace(self._scorer.broken(Violation("cut-off")), mismatch=result.mismatch)
        return result


def _failure(reply: Settled) -> str:
    return call_failure(reply) + (f": {reply.error}" if reply.error else "")


def _is_cut_off(reply: Settled) -> bool:
    return reply.finish_reason in ("length", "max_tokens")


def _said_something(reply: Settled) -> bool:
    return bool(reply.text and reply.text.strip())
