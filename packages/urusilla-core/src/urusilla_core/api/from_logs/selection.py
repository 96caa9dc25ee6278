"""Chooses the logged calls that become tasks, and the grader that suits them."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from random import Random
from typing import NamedTuple

from urusilla_core.api.from_logs.shipped import KeysInUse
from urusilla_core.base import canonical
from urusilla_core.base.errors import InputError
from urusilla_core.chat import Message, Request
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import EFFORT, ToolCall
from urusilla_core.runtime.calls import UNNAMED, LoggedCall, as_name
from urusilla_core.runtime.masking import masked_call, masked_message, masked_request
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.grading.graders import LOG_GRADERS, LogGrader
from urusilla_core.study.grading.graders.actions import LACKS_DEFINITION, Actions
from urusilla_core.study.grading.graders.base import NO_TOOL
from urusilla_core.study.grading.graders.questions import Questions
from urusilla_core.study.grading.graders.replay import Replay, logged_answer
from urusilla_core.study.plan import GUARDED_CALLS
from urusilla_core.study.tasks.task import Task
from urusilla_core.traffic.audit import Auditor
from urusilla_core.traffic.conversations import Conversations
from urusilla_core.traffic.counting import Meter, message_mark
from urusilla_core.traffic.price_list import PriceList
from urusilla_core.traffic.priced import PricedCall, priced_calls
from urusilla_core.traffic.readers import Logs

_LEAST_SHARE_OF_ACTIONS = 0.1  # of the calls; below it, tools are not what the agent is for
_CALLS_AHEAD = 3
_NEEDS_RESPONSES = (
    "use tools with reasoning, which their model takes only in the Responses API. A study sends "
    "chat completions, which would refuse them, so test the change with a rollout"
)
_REPEATS = "repeat a call"
_SHARES_A_CONVERSATION = "repeat a call, or share a conversation with one"


class _Candidate(NamedTuple):
    """All that is kept of a call while the logs are read."""

    position: int
    identity: int
    message_identity: int  # for a study that sends no tools
    agent: str
    message_tokens: int
    definition_tokens: int
    payload_tokens: int
    cost: float | None
    definition_cost: float
    tools_called: frozenset[str]
    is_prose: bool
    reasons: dict[str, str | None]  # by method, why it cannot be a task


class Chosen(NamedTuple):
    call: LoggedCall  # masked
    conversation: int
    next_calls: tuple[ToolCall, ...]  # masked, of its agent's next few replies in that conversation
    label: str | None  # of its conversation, if the study has a task of that already
    position: int  # in the logs
    is_guard: bool


@dataclass
class Selection:
    grader: LogGrader
    chosen: list[Chosen]
    logged_tokens: int  # input, of every call in the logs
    covered_tokens: int  # that a study would send of the calls that the sample was drawn from
    costs: tuple[float, float] | None  # of those and of all, if every call has a price
    in_use: PolicySettings  # what a policy did in the log that needs no study
    had_a_policy: bool  # that does need one
    left_out: Counter[str]
    lacks_definitions: bool
    usable_calls: int
    prose_percent: float  # of the chosen agents' replies


def select(
    logs: Logs,
    meter: Meter,
    auditor: Auditor | None,
    agent: str | None,
    grader: LogGrader | None,
    most: int,
    seed: int,
    taken: Sequence[Task] = (),
) -> Selection:
    """Reads the logs twice, to hold only the chosen calls. The `taken` tasks are passed over."""
    conversations, calls, in_use = Conversations(), [], KeysInUse()
    identity = 0
    every = (
        auditor.priced_calls()
        if auditor
        else priced_calls(logs, meter, PriceList(), finds_data=True)
    )
    for position, priced in enumerate(every):
        call, first_new = priced.call, priced.layout.first_new
        new = call.request.messages[first_new:]
        if taken:  # tasks are stored masked
            new = tuple(map(masked_message, new))
            if call.conversation is None:
                call = replace(call, request=masked_request(call.request))
        identity = _identity(new, identity if first_new else 0)
        conversations.add(call)
        in_use.add(priced)
        if auditor and (agent is None or call.agent == as_name(agent)):
            auditor.add(priced)
        calls.append(_candidate(position, priced, identity, agent))
    _check_agent(agent, calls)
    grader = grader or _best_suited(calls)
    if not grader.sends_whole_call:
        calls = [each._replace(identity=each.message_identity) for each in calls]
    usable, left_out = _usable(calls, grader)
    covered = sum(each.message_tokens for each in usable)
    if grader.sends_whole_call:
        covered += sum(each.definition_tokens for each in usable)
    labels, identities = _taken(taken, calls, conversations)
    numbers, rng = conversations.numbers(), Random(seed)
    distinct = {each.identity: each for each in reversed(usable)}
    fresh = sorted(each.position for each in distinct.values() if each.identity not in identities)
    if grader.sends_whole_call:  # drawn evenly, so that the sample stands for the bill
        groups = [[position] for position in fresh]
    else:
        groups = _one_group_a_conversation(usable, fresh, numbers, labels)
    drawn = {rng.choice(group) for group in rng.sample(groups, min(most, len(groups)))}
    repeats = _REPEATS if grader.sends_whole_call else _SHARES_A_CONVERSATION
    left_out[repeats] = len(usable) - len(groups)
    guards = set() if taken or not grader.sends_whole_call else _guards(calls, fresh, drawn, rng)
    left_out["were not drawn for the sample"] = len(groups) - len(drawn) - len(guards)
    chosen = _read_again(logs, calls, numbers, labels, drawn, guards) if drawn else []
    logged = sum(each.message_tokens + each.definition_tokens for each in calls)
    lacks = any(each.reasons[Actions.method] == LACKS_DEFINITION for each in calls)
    own = [each.is_prose for each in calls if agent is None or each.agent == as_name(agent)]
    prose = 100 * sum(own) / max(len(own), 1)
    return Selection(
        grader=grader,
        chosen=chosen,
        logged_tokens=logged,
        covered_tokens=covered,
        costs=_costs(usable, calls, grader),
        in_use=in_use.settings(),
        had_a_policy=in_use.has_others,
        left_out=+left_out,
        lacks_definitions=lacks,
        usable_calls=len(usable),
        prose_percent=prose,
    )


def _read_again(
    logs: Logs,
    calls: list[_Candidate],
    numbers: Sequence[int],
    labels: dict[int, str | None],
    drawn: set[int],
    guards: set[int],
) -> list[Chosen]:
    chosen: dict[int, Chosen] = {}
    latest: dict[object, deque[int]] = defaultdict(lambda: deque(maxlen=_CALLS_AHEAD))
    for position, call in enumerate(logs):
        number = numbers[position]
        earlier = latest[number, calls[position].agent]
        for at in earlier:
            if at in chosen and (reply := call.response.message):
                later = (*chosen[at].next_calls, *masked_message(reply).tool_calls)
                chosen[at] = chosen[at]._replace(next_calls=later)
        earlier.append(position)
        if position in drawn or position in guards:
            chosen[position] = Chosen(
                masked_call(call), number, (), labels.get(number), position, position in guards
            )
    return list(chosen.values())


def _costs(
    usable: list[_Candidate], calls: list[_Candidate], grader: LogGrader
) -> tuple[float, float] | None:
    whole = sum(each.cost or 0 for each in calls)
    if not whole or any(each.cost is None for each in calls):
        return None
    unsent = 0 if grader.sends_whole_call else sum(each.definition_cost for each in usable)
    return sum(each.cost or 0 for each in usable) - unsent, whole


def _guards(calls: list[_Candidate], fresh: list[int], drawn: set[int], rng: Random) -> set[int]:
    """Further calls, until each tool and each agent has enough, or all that the logs have."""

    def groups(position: int) -> list[tuple[str, str]]:
        call = calls[position]
        tools = [("tool", name) for name in call.tools_called or [NO_TOOL]]
        return [*tools, ("agent", call.agent)] if call.agent != UNNAMED else tools

    counts, guards = Counter(group for each in drawn for group in groups(each)), set()
    for position in rng.sample(fresh, len(fresh)):
        if position not in drawn and any(counts[g] < GUARDED_CALLS for g in groups(position)):
            guards.add(position)
            counts.update(groups(position))
    return guards


def _one_group_a_conversation(
    usable: list[_Candidate], fresh: list[int], numbers: Sequence[int], taken: Collection[int]
) -> list[list[int]]:
    """Two conversations that hold the very same call, data and all, count as one."""
    first_with: dict[int, int] = {}
    same_as: dict[int, int] = {}
    for each in usable:
        own = numbers[each.position]
        if (first := first_with.setdefault(each.identity, own)) != own:
            same_as.setdefault(own, same_as.get(first, first))
    passed_over = {same_as.get(number, number) for number in taken}
    groups = defaultdict(list)
    for position in fresh:
        if (number := same_as.get(numbers[position], numbers[position])) not in passed_over:
            groups[number].append(position)
    return list(groups.values())


def _identity(messages: Sequence[Message], before: int = 0) -> int:
    """Of these messages, after those whose identity is `before`."""
    return reduce(lambda *both: hash(both), map(message_mark, messages), before)


def _with_tools(identity: int, request: Request) -> int:
    return hash((identity, *request.tool_names)) if request.tools else identity


def _candidate(position: int, priced: PricedCall, identity: int, agent: str | None) -> _Candidate:
    call, layout = priced.call, priced.layout
    request, reply = call.request, call.response.message
    reason = None
    if agent is not None and call.agent != as_name(agent):
        reason = "are other agents'"
    elif call.outline:
        reason = "were recorded without their text"
    elif call.has_other_text:
        reason = "already had a format applied"
    elif layout.has_media:
        reason = "hold an image or a file"
    elif _needs_the_responses_api(call):
        reason = _NEEDS_RESPONSES
    return _Candidate(
        position,
        _with_tools(identity, request),
        identity,
        call.agent,
        layout.ends[-1] - layout.ends[0],
        layout.ends[0],
        layout.payload_tokens,
        priced.cost if priced.price else None,
        priced.input.cost * layout.ends[0] / (layout.ends[-1] or 1),
        frozenset(each.name for each in call.response.tool_calls),
        bool(reply and reply.text and not reply.tool_calls and not logged_answer(reply.text)),
        {
            method: reason or grader.why_unusable(request, reply, bool(layout.payload_tokens))
            for method, grader in LOG_GRADERS.items()
        },
    )


def _needs_the_responses_api(call: LoggedCall) -> bool:
    facts, settings = profile(call.served_model), call.request.settings
    if not (call.request.tools and facts.refuses_tools_with_reasoning):
        return False
    if EFFORT in settings or (call.endpoint or "").endswith("/chat/completions"):
        return False  # it was answered there, as some gateways do
    reasoning = settings.get("reasoning")
    effort = reasoning.get("effort") if isinstance(reasoning, dict) else None
    return effort != "none" if effort else facts.reasons_unless_told_not_to


def _check_agent(agent: str | None, calls: list[_Candidate]) -> None:
    agents = Counter(each.agent for each in calls)
    if agent is not None and as_name(agent) not in agents:
        known = canonical.clip(", ".join(name for name, _ in agents.most_common()), 300)
        raise InputError(f"The logs have no agent named {agent!r}. They have: {known}.")


def _best_suited(calls: list[_Candidate]) -> LogGrader:
    """Actions cover the most calls of an agent that uses tools. Otherwise the data decides."""

    def usable(method: str) -> list[_Candidate]:
        return [each for each in calls if not each.reasons[method]]

    steps = usable(Actions.method)
    if sum(bool(each.tools_called) for each in steps) >= max(
        _LEAST_SHARE_OF_ACTIONS * len(steps), 1
    ):
        return LOG_GRADERS[Actions.method]
    replayable, askable = (
        sum(each.payload_tokens for each in usable(kind.method)) for kind in (Replay, Questions)
    )
    return LOG_GRADERS[Replay.method if 2 * replayable >= askable else Questions.method]


def _usable(calls: list[_Candidate], grader: LogGrader) -> tuple[list[_Candidate], Counter[str]]:
    """The calls that can be tasks, and how many others there are for each reason."""
    # An agent that calls tools had them in its other calls too, although the log shows none.
    undefined = {each.agent for each in calls if each.reasons[grader.method] == LACKS_DEFINITION}
    undefined -= {each.agent for each in calls if each.definition_tokens}
    usable, left_out = [], Counter[str]()
    for each in calls:
        if reason := each.reasons[grader.method]:
            left_out[reason] += 1
        elif each.agent in undefined:
            left_out["are by an agent whose tool definitions the log lacks"] += 1
        else:
            usable.append(each)
    return usable, left_out


def _taken(
    tasks: Sequence[Task], calls: list[_Candidate], conversations: Conversations
) -> tuple[dict[int, str | None], set[int]]:
    """The label of each conversation that a study has a task of, and those tasks' identities."""
    positions = {each.identity: each.position for each in reversed(calls)}
    places, identities, added = [], set(), len(calls)
    for task in tasks:
        request = task.call or Request()
        identities.add(identity := _with_tools(_identity(request.messages), request))
        if identity not in positions:  # the log may still hold other calls of its conversation
            conversations.add(LoggedCall(request))
            positions[identity], added = added, added + 1
        places.append((positions[identity], task.conversation))
    numbers = conversations.numbers()
    return {numbers[position]: label for position, label in places}, identities
