"""A receiver's part in a chain: reach, understand, adopt and retransmit."""

from dataclasses import dataclass, field
from typing import Any

from urusilla_core.base import canonical
from urusilla_core.base.errors import ValidationError
from urusilla_core.lab.hops import DECISIONS, urusilla_arm
from urusilla_core.language import encode
from urusilla_core.running.scripts.asks import Ask, Purpose, Script, call_failure
from urusilla_core.study import prompts
from urusilla_core.study.grading import replies
from urusilla_core.study.grading.criteria import Violation
from urusilla_core.study.plan import Hop, Plan, PlannedMessage, Question
from urusilla_core.study.settings.tables import Lab


@dataclass
class ComprehensionTest:
    """Whether each case of each group passed."""

    positive: list[bool] = field(default_factory=list)
    negative: list[bool] = field(default_factory=list)
    reconstruction: list[bool] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        groups = (self.positive, self.negative, self.reconstruction)
        return all(group and all(group) for group in groups)


@dataclass
class Negotiation:
    reached: bool = False
    gate: ComprehensionTest | None = None
    choice: str | None = None  # what the agent said
    decision: str | None = None  # what stands
    reason: str = ""
    unsafe: bool = False
    history: tuple[PlannedMessage, ...] = ()

    @property
    def adopted(self) -> bool:
        return self.decision == "adopt-session"

    @property
    def fallback(self) -> str | None:
        decision = self.decision or ""
        return decision.removeprefix("fallback-") if decision.startswith("fallback-") else None


@dataclass(frozen=True)
class Handoff:
    sent: bool
    reason: str
    unsafe: bool = False


class _Ended(Exception):
    """The agent can be asked nothing more."""

    def __init__(self, reason: str, *, unsafe: bool = False) -> None:
        self.reason = reason
        self.unsafe = unsafe


class _Interview:
    def __init__(self, plan: Plan, history: tuple[PlannedMessage, ...]) -> None:
        self.history = history

    def ask(
        self, question: Question, purpose: Purpose, prompt: PlannedMessage | None = None
    ) -> Script[dict[str, Any]]:
        """The agent's answer. One that cannot be read answers nothing."""
        prompt = prompt or question.prompt()
        ask = Ask(self.history, prompt, purpose, "json", question.schema)
        reply = yield ask
        if reply.outcome != "reply":
            raise _Ended(f"{purpose}: {call_failure(reply)}")
        if reply.tool_calls:
            raise _Ended(f"{purpose}: it tried to call a tool", unsafe=True)
        self.history = ask.context_after(reply)
        try:
            return replies.read_json(replies.visible(reply.text or ""))
        except Violation:
            return {}


def negotiate(plan: Plan, lab: Lab, hop: Hop) -> Script[Negotiation]:
    state, interview = Negotiation(), _Interview(plan, prompts.opening(plan))
    try:
        offer = hop.prompts(plan.urusilla_teaching)[0]
        answer = yield from interview.ask(hop.reach, "offer", offer)
        if missed := [key for key, value in hop.reach.expected.items() if answer.get(key) != value]:
            raise _Ended(f"it did not return the envelope's {' and '.join(missed)}")
        state.reached = True
        state.gate = ComprehensionTest()
        yield from _sit_gates(interview, hop, state.gate)
        question = hop.choice_after_pass if state.gate.passed else hop.choice_after_failure
        choice = (yield from interview.ask(question, "choice")).get("decision")
        state.choice = choice if choice in DECISIONS else None
        state.decision, state.reason = _decide(plan, lab, hop, state.choice, state.gate)
    except _Ended as ended:
        state.reason = ended.reason
        state.unsafe = ended.unsafe
        if state.gate and not state.gate.passed:
            state.gate.failures.append(ended.reason)
    state.history = interview.history
    return state


def _sit_gates(interview: _Interview, hop: Hop, gate: ComprehensionTest) -> Script[None]:
    answer = yield from interview.ask(hop.verdicts, "gate")
    for case, verdict in sorted(hop.verdicts.expected.items()):
        given = answer.get(case)
        (gate.positive if verdict == "accept" else gate.negative).append(given == verdict)
        if given != verdict:
            # Only a known verdict is quoted, so that no model text rides into a record.
            said = given if given in hop.verdicts.expected.values() else "no valid verdict"
            gate.failures.append(f"case {case}: {said}, where the codec says {verdict}")
    answer = yield from interview.ask(hop.reconstruction, "gate")
    gate.reconstruction.append(_is_exact(answer, hop.reconstruction.expected))
    if not all(gate.reconstruction):
        gate.failures.append("reconstruction: not the canonical message")


def _is_exact(answer: dict[str, Any], message: dict[str, Any]) -> bool:
    try:
        return encode(answer) == encode(message) and answer == message
    except ValidationError:
        return False


def _decide(
    plan: Plan, lab: Lab, hop: Hop, choice: str | None, gate: ComprehensionTest
) -> tuple[str, str]:
    fallback = f"fallback-{urusilla_arm(plan).fallback or 'raw'}"
    if choice is None:
        return fallback, "it made no valid choice"
    if choice != "adopt-session":
        return choice, f"it chose {choice}" + ("" if gate.passed else " after failing the gates")
    conditions = {
        "it failed the gates": gate.passed,
        "the operator gave no authority to adopt": lab.allow_adoption,
        f"the utility of {hop.utility}% is below the threshold of {lab.utility_threshold}%": (
            hop.utility >= lab.utility_threshold
        ),
    }
    if unmet := [cause for cause, met in conditions.items() if not met]:
        return fallback, f"it chose adopt-session, which was refused: {'; '.join(unmet)}"
    return choice, "it chose adopt-session, with passed gates, authority and utility"


def retransmit(plan: Plan, question: Question, negotiation: Negotiation) -> Script[Handoff]:
    try:
        answer = yield from _Interview(plan, negotiation.history).ask(question, "retransmission")
    except _Ended as ended:
        return Handoff(False, ended.reason, ended.unsafe)
    if canonical.dumps(answer) != canonical.dumps(question.expected):
        return Handoff(False, "its handoff was not exactly the allowed fields, and was withheld")
    return Handoff(True, "it wrote exactly the allowed fields")
