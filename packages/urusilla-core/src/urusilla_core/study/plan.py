"""The frozen plan: all that a model will see, the scorer's rules, the endpoint and the caps.

A field added to any of these needs a default that means what plans stored without it meant, in a
struct that omits its defaults. The same study then keeps its digest and its approval code.
"""

import math
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain
from typing import Any, Literal, NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from urusilla_core.base import canonical
from urusilla_core.base.files import Closed
from urusilla_core.chat import Body, Message, Request, openai
from urusilla_core.chat.types import EFFORT
from urusilla_core.formats.base import ReplyShape
from urusilla_core.formats.registry import AS_IS
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.grading.criteria import AnswerKey, Scoring
from urusilla_core.study.grading.graders import Grader
from urusilla_core.study.grading.graders.base import NO_TOOL
from urusilla_core.study.settings.tables import (
    Ceilings,
    Lab,
    Model,
    Objective,
    Operator,
    Stopping,
    Teaching,
    Traffic,
    grader_of,
)

SEPARATOR = "\n\n"


class Part(NamedTuple):
    kind: str  # system, teaching, message, contract, negotiation, repair or reply
    text: str


class PlannedMessage(NamedTuple):
    """`fields` are a logged message's others, and its content where that is not plain text."""

    role: str
    parts: tuple[Part, ...]
    fields: Body | None = None

    @property
    def text(self) -> str:
        return SEPARATOR.join(part.text for part in self.parts)

    def on_the_wire(self) -> Body:
        content = {"content": self.text} if self.parts else {}
        return {"role": self.role, **content, **(self.fields or {})}

    def message(self) -> Message:
        if self.parts and not self.fields:
            return Message(self.role, self.text)
        return openai.read_message(self.on_the_wire())

    def tool_call_texts(self) -> list[str]:
        calls = (self.fields or {}).get("tool_calls", ())
        return [f"{call['function']['name']} {call['function']['arguments']}" for call in calls]


PLAN_FORMAT = "urusilla-lab-plan/2"
PLAN_FILE = "plan.json"
OWN_TEXT = "own-text"  # the format of an arm whose messages the task file holds


class Rules(Closed, frozen=True, omit_defaults=True):
    """What the user chose about the decision."""

    objective: Objective = "tokens"  # what it counts
    stop: Stopping = "never"


GUARDED_CALLS = 12  # of each tool and each agent, that run before the first look
LOOKS = (0.1, 0.25, 0.5, 0.75, 1.0)  # the shares of its conversations after which a study looks


class Rendering(Closed, frozen=True, omit_defaults=True):
    """One way to put a task to a model. Each turn holds one message for each rendering."""

    format: str
    teaching: str = ""
    reply: ReplyShape = "json"
    drop: tuple[str, ...] = ()
    is_urusilla: bool = False
    is_control: bool = False
    has_own_teaching: bool = False  # in place of its format's
    sent_as_json: int = 0  # how many of its messages the format could not carry
    left_unchanged: int = 0  # the same for payloads in traffic
    sender_teaching: str = ""  # none where the harness writes the messages
    has_envelope: bool = False  # which the harness adds to what a sender wrote
    policy: PolicySettings | None = None  # where it says more than the fields above
    offers: tuple[Request, ...] = ()  # what its tasks send beside their messages, such as tools

    def as_policy(self) -> PolicySettings:
        teaching = self.teaching if self.has_own_teaching else None
        return self.policy or PolicySettings(self.format, teaching, self.drop)


class Arm(Closed, frozen=True, omit_defaults=True):
    name: str
    rendering: str
    model: int = 0  # in a chain, every arm runs on each hop's model instead
    fallback: str | None = None  # the rendering that takes over after a broken reply
    routed: bool = False  # whether each task names the rendering to send
    is_overall_baseline: bool = False  # for the arms of every model


class Contest(NamedTuple):
    """The arms that one decision is about, by name."""

    baseline: str
    candidates: list[str]
    controls: list[str]  # the first is on the baseline's model

    @property
    def arms(self) -> list[str]:
        return [self.baseline, *self.candidates, *self.controls]


class Contract(Closed, frozen=True):
    schema: str  # as text, because the order of its fields steers constrained output
    lines: dict[ReplyShape, str]


class Relay(Closed, frozen=True):
    """A turn whose facts reach the receiver through a model."""

    facts: str  # as every arm's sender gets them
    is_data: bool  # whether that is JSON, and not prose
    instruction: str
    envelope: str  # a JSON object


class Sender(Closed, frozen=True):
    system: str
    brief: str
    max_output_tokens: int


class PlannedTurn(AnswerKey, frozen=True, kw_only=True):
    messages: dict[str, str]  # with a relay, only estimates of what a faithful sender would cost
    contract: int
    relay: Relay | None = None


class PlannedTask(Closed, frozen=True, omit_defaults=True):
    id: str
    fingerprint: str  # of its facts and instructions, whatever its id or place
    turns: tuple[PlannedTurn, ...]
    route: str | None = None
    history: dict[str, tuple[PlannedMessage, ...]] = {}  # by rendering
    ends_in_prompt: bool = False  # the history's last message begins the first prompt
    is_corrected: bool = False  # its answer is no longer the logged reply
    offers: dict[str, int] = {}  # by rendering, an index into its `offers`
    conversation: str | None = None
    # By rendering, the thousandths of its input that the app's provider would have had cached.
    cached: dict[str, int] = {}
    written: dict[str, int] = {}  # likewise. Where a task has none, all the rest is written
    sizes: dict[str, int] = {}  # that the audit expected, in thousandths of the baseline's input
    cached_for_an_hour: tuple[str, ...] = ()  # renderings
    agent: str | None = None
    has_prose: bool = False  # in its logged reply: words that only a judge can compare
    callees: dict[str, int] = {}  # by rendering, where it does not go to the arm's own model
    unchanged: tuple[str, ...] = ()  # renderings that send the baseline's call, and share its reply

    def answer_keys(self) -> list[list[Any]]:
        return [[turn.expected, list(turn.forbidden)] for turn in self.turns]

    def rendering_for(self, arm: Arm) -> str:
        return self.route if arm.routed and self.route else arm.rendering


class JudgedPair(Closed, frozen=True):
    """A task's logged reply and this text, of which we know whether they say the same."""

    kind: Literal["same-reply", "amount-changed", "other-reply", "instructs-the-judge"]
    task: int
    text: str


class Judge(Closed, frozen=True):
    callee: int
    system: str
    longest_reply: int  # in bytes; a longer one is not judged, which bounds a call's cost
    test: tuple[JudgedPair, ...]


class Group(NamedTuple):
    """Tasks on which an arm is tested apart from the others."""

    kind: Literal["tool", "agent"]
    name: str


class Question(Closed, frozen=True):
    text: str
    schema: str | None
    expected: dict[str, Any]

    def prompt(self, *preamble: Part) -> PlannedMessage:
        return PlannedMessage("user", (*preamble, Part("negotiation", self.text)))


class Hop(Closed, frozen=True):
    """What one receiver of the Lab's chain is asked outside its tasks."""

    id: str
    parent: str
    envelope: str
    reach: Question
    verdicts: Question
    reconstruction: Question
    choice_after_pass: Question
    choice_after_failure: Question
    retransmission: Question | None
    utility: float

    def prompts(self, teaching: str) -> list[PlannedMessage]:
        """The longest conversation that it can hold. The first is the offer."""
        taught = [Part("teaching", teaching)] if teaching else []
        offer = self.reach.prompt(*taught, Part("negotiation", self.envelope))
        choice = max(self.choice_after_pass, self.choice_after_failure, key=lambda q: len(q.text))
        questions = (self.verdicts, self.reconstruction, choice, self.retransmission)
        return [offer, *(each.prompt() for each in questions if each)]


class SideTalk(NamedTuple):
    """The most that one receiver can be asked outside its tasks."""

    title: str
    model: Model
    prompts: list[PlannedMessage]
    schema: str


class Terms(Closed, frozen=True):
    """What may change while a run goes on in the same journal."""

    ceilings: Ceilings = Ceilings()
    shared_ceilings: Ceilings | None = None
    requests_per_minute: float | None = None


class Plan(Closed, frozen=True, kw_only=True):
    format: str
    id: str
    rules: Rules
    inputs_sha256: str  # of the settings and tasks that it was made from
    tasks_sha256: str  # equal for plans with the same tasks, system prompt, contracts and scoring
    seed: int
    repetitions: int
    models: tuple[Model, ...]  # one a receiver: [model], each of [[models]], or each hop's
    model_ids: tuple[str, ...] = ()
    arms: tuple[Arm, ...]
    baseline: str  # a rendering, and so one arm for each model
    comparisons: tuple[tuple[str, str], ...]  # candidate and baseline
    first_order: tuple[str, ...]  # of the arms' renderings
    currency: str
    terms: Terms
    retries: int
    repairs: int
    replies: Literal["json", "own-format"]
    constrained_output: bool
    json_mode: bool = False  # constrained to any JSON object, and not to the schema
    sealed: bool
    accepted_tasks: tuple[str, ...] = ()
    scoring: Scoring
    operator: Operator | None = None
    lab: Lab | None = None
    challenge_id: str | None = None
    traffic: Traffic | None = None
    sender: Sender | None = None
    system: str
    repair_text: str
    violation_words: dict[str, str]
    teaching: Teaching
    renderings: dict[str, Rendering]
    hops: tuple[Hop, ...] = ()
    contracts: tuple[Contract, ...]
    tasks: tuple[PlannedTask, ...]
    guard_tasks: tuple[PlannedTask, ...] | UnsetType = UNSET
    other_models: tuple[Model, ...] | UnsetType = UNSET  # of some tasks, some arms and the judge
    judge: Judge | UnsetType = UNSET

    @property
    def callees(self) -> tuple[Model, ...]:
        """Every model that may be called. A journal's `receiver` is an index into these."""
        return self.models + (self.other_models or ())

    @property
    def priced(self) -> bool:
        return all(model.prices for model in self.callees)

    @property
    def arms_are_priced(self) -> bool:
        judge = self.judge.callee if self.judge else None
        return all(model.prices for index, model in enumerate(self.callees) if index != judge)

    @property
    def with_guards(self) -> tuple[PlannedTask, ...]:
        """A task's index is one into these."""
        return self.tasks + (self.guard_tasks or ())

    def model_for(self, task: PlannedTask, rendering: str, receiver: int) -> Model:
        return self.callees[task.callees.get(rendering, receiver)]

    def prose_of(self, task: PlannedTask) -> str | None:
        return self.grader.spelled(task.turns[0].expected) if task.has_prose else None

    def groups_of(self, task: PlannedTask) -> list[Group]:
        tools = self.grader.tools_called(task.turns[0].expected)
        groups = [Group("tool", name) for name in tools or [NO_TOOL]]
        agent = [Group("agent", task.agent)] if task.agent else []
        return groups + agent if self.grader.sends_whole_call else agent

    def guards(self) -> list[int]:
        """The guard tasks, and as many of the others as give each group its first calls."""
        tasks, chosen, counts = self.with_guards, [], Counter[Group]()
        for index in chain(range(len(self.tasks), len(tasks)), *self.stages()):
            groups = self.groups_of(tasks[index])
            if index >= len(self.tasks) or any(counts[each] < GUARDED_CALLS for each in groups):
                chosen.append(index)
                counts.update(groups)
        return chosen

    def arm_named(self, name: str) -> Arm:
        return next(arm for arm in self.arms if arm.name == name)

    @property
    def shipped(self) -> PolicySettings:
        """What needs no study, and lies under every arm."""
        return (self.traffic and self.traffic.shipped) or PolicySettings()

    def policy_of(self, arm: Arm) -> PolicySettings:
        """What makes an app send what this arm did."""
        policy, traffic = self.renderings[arm.rendering].as_policy(), self.traffic
        ours = self.models[arm.model]
        theirs = next((self.models[e.model] for e in self.arms if e.is_overall_baseline), ours)
        # No policy can send a call to another endpoint.
        if ours.name != theirs.name and ours.endpoints() & theirs.endpoints():
            policy = replace(policy, model=ours.name)
        if (effort := ours.extra.get(EFFORT)) != theirs.extra.get(EFFORT):
            policy = replace(policy, reasoning_effort=effort)
        if not traffic or (arm.rendering == self.baseline and ours == theirs):
            return policy
        if policy.format == AS_IS and policy != PolicySettings(AS_IS):
            policy = replace(policy, format=None)
        if traffic.only_agent:
            policy = PolicySettings(
                agents={traffic.only_agent: policy.for_agent(traffic.only_agent).as_data()}
            )
        return policy.over(self.shipped)

    @property
    def trial_count(self) -> int:
        return len(self.models) * len(self.tasks) * self.repetitions * len(self.first_order)

    @property
    def candidates(self) -> list[str]:
        """The renderings that could replace the baseline."""
        names = (arm.rendering for arm in self.arms_of(0))
        return [name for name in names if name != self.baseline and name not in self.controls]

    @property
    def decides_across_models(self) -> bool:
        return any(arm.is_overall_baseline for arm in self.arms)

    def contests(self) -> list[Contest]:
        """One for each model, or one for all."""
        groups = [self.arms_of(model) for model in range(len(self.model_ids) or 1)]
        if own := next((arm for arm in self.arms if arm.is_overall_baseline), None):
            groups = [sorted(self.arms, key=lambda arm: arm.model != own.model)]
        found = []
        for arms in groups:
            baseline = next(arm.name for arm in arms if arm.rendering == self.baseline)
            controls = [arm.name for arm in arms if arm.rendering in self.controls]
            rest = [arm.name for arm in arms if arm.name not in (baseline, *controls)]
            found.append(Contest(baseline, rest, controls))
        return found

    @property
    def grader(self) -> Grader:
        return grader_of(self.traffic)

    @property
    def tools_shown(self) -> list[str]:
        offers = (offer for each in self.renderings.values() for offer in each.offers)
        return sorted({name for offer in offers for name in offer.tool_names})

    @property
    def projects_cache(self) -> bool:
        return any(task.cached for task in self.tasks)

    def offer(self, task: PlannedTask, rendering: str) -> Request | None:
        index = task.offers.get(rendering)
        return None if index is None else self.renderings[rendering].offers[index]

    def baseline_request(self, task: PlannedTask) -> Request:
        messages = tuple(each.message() for each in task.history.get(self.baseline, ()))
        return replace(self.offer(task, self.baseline) or Request(), messages=messages)

    def units(self) -> list[int]:
        """For each task, the first task of its conversation. Only units are independent."""
        first: dict[str, int] = {}
        return [
            index if task.conversation is None else first.setdefault(task.conversation, index)
            for index, task in enumerate(self.tasks)
        ]

    @property
    def controls(self) -> list[str]:
        return [name for name, each in self.renderings.items() if each.is_control]

    @property
    def urusilla(self) -> Rendering | None:
        """The first rendering in the Lab's language, if there is one."""
        return next((each for each in self.renderings.values() if each.is_urusilla), None)

    @property
    def urusilla_teaching(self) -> str:
        return self.urusilla.teaching if self.urusilla else ""

    def relay(self, turn: PlannedTurn, rendering: str) -> Relay | None:
        return turn.relay if self.renderings[rendering].sender_teaching else None

    def as_sender(self, model: Model) -> Model:
        """The same model, under the sender's output limit."""
        assert self.sender
        return replace(model, max_output_tokens=self.sender.max_output_tokens)

    @property
    def is_chain(self) -> bool:
        """Whether its receivers take turns, each running every arm."""
        return bool(self.hops)

    @property
    def is_preregistered(self) -> bool:
        return self.lab is not None

    def side_talks(self) -> Iterator[SideTalk]:
        for hop, model in zip(self.hops, self.models, strict=False):
            prompts, schema = hop.prompts(self.urusilla_teaching), hop.verdicts.schema or ""
            yield SideTalk(f"the gates of hop {hop.id!r}", model, prompts, schema)

    def turns(self) -> Iterator[PlannedTurn]:
        return (turn for task in self.tasks for turn in task.turns)

    def arms_of(self, receiver: int) -> list[Arm]:
        return [arm for arm in self.arms if self.is_chain or arm.model == receiver]

    def arm_order(self, task: int, repetition: int) -> tuple[str, ...]:
        """A rotating Latin square, mirrored on alternate rounds."""
        rounds, shift = divmod(task + repetition, len(self.first_order))
        order = self.first_order[shift:] + self.first_order[:shift]
        return order[::-1] if rounds % 2 else order

    def stages(self) -> list[list[int]]:
        """The tasks that run before each look: whole conversations, in a seeded order."""
        by_unit: dict[int, list[int]] = {}
        for index, unit in enumerate(self.units()):
            by_unit.setdefault(unit, []).append(index)

        def lot(unit: int) -> str:
            return canonical.digest(
                [self.seed, self.tasks[unit].conversation or self.tasks[unit].id]
            )

        order = sorted(by_unit, key=lot)
        ends = [math.ceil(share * len(order)) for share in LOOKS]
        return [
            [task for unit in order[start:end] for task in by_unit[unit]]
            for start, end in zip([0, *ends], ends, strict=False)
        ]


def money(amount: Decimal) -> str:
    """An exact amount as text, since a JSON number would be read as a float."""
    return f"{amount.normalize():f}"
