"""Renders the request that a task brings with it, such as a logged call, for each arm."""

from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from urusilla_core.chat import Message, Request, openai
from urusilla_core.chat.caching import CacheRule
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.types import EFFORT
from urusilla_core.chat.wire import others
from urusilla_core.runtime.policy.transforms import Notes
from urusilla_core.study import controls
from urusilla_core.study.arms import ChosenArms
from urusilla_core.study.cache_use import CacheUses
from urusilla_core.study.callees import Callees
from urusilla_core.study.plan import SEPARATOR, Part, PlannedMessage
from urusilla_core.study.settings.tables import Model, Settings
from urusilla_core.study.tasks.task import CacheUse, Task


class RenderedCall(NamedTuple):
    """Each by rendering."""

    history: dict[str, tuple[PlannedMessage, ...]]
    offers: dict[str, int]
    cache: dict[str, CacheUse]
    callees: dict[str, int]
    calls: dict[str, object]  # equal for renderings that make the same call


class Histories:
    def __init__(self, settings: Settings, chosen: ChosenArms, blanked: tuple[str, ...]) -> None:
        """`blanked` are the roles whose text a control leaves out."""
        self._settings = settings
        self._renderings = chosen.renderings
        self._policies = chosen.policies
        self._blanked = blanked
        self.callees = Callees(settings)
        self._offer_numbers: dict[str, dict[bytes, int]] = defaultdict(dict)
        self.offers: dict[str, list[Request]] = defaultdict(list)
        self.left_unchanged: Counter[str] = Counter()
        self._cache_uses = CacheUses()

    def render(self, task: Task, request: Request) -> RenderedCall:
        if any(message.has_media for message in request.messages):
            raise ValueError("a message holds an image or a file, and a study sends only text")
        is_whole = self._settings.grader.sends_whole_call
        if not is_whole:
            request = _with_every_user_named(request)
        if not self._settings.show_tools:
            request = Request(request.messages, response_format=request.response_format)
        rendered, logged = RenderedCall({}, {}, {}, {}, {}), self.callees.logged(task)
        for name, rendering in self._renderings.items():
            model = self.callees.under(rendering.as_policy().for_agent(task.agent), logged, request)
            if callee := self.callees.number(model):
                rendered.callees[name] = callee
            rewrite = partial(self._rewritten, name, task.agent, model)
            sent = rewrite(request, notes := Notes())
            rule = profile(model.name).cache if callee else CacheRule()
            calls, arm = (request, sent), rendering.as_policy()
            if use := self._cache_uses.of(task, name, arm, calls, rewrite, rule):
                rendered.cache[name] = use
            self.left_unchanged[name] += notes.left_unchanged
            is_alone = len(sent.messages) == 1 and self._settings.grader.replays_calls
            rendered.history[name] = tuple(
                _planned(message, rendering.teaching, is_alone) for message in sent.messages
            )
            if (offer := replace(sent, messages=())) != Request():
                rendered.offers[name] = self._number_of(offer, name)
            rendered.calls[name] = callee, msgspec.json.encode(offer), sent.messages
        return rendered

    def _rewritten(
        self,
        name: str,
        agent: str | None,
        model: Model,
        request: Request,
        notes: Notes | None = None,
    ) -> Request:
        if policy := self._policies.get(name):
            # Marks depend on the model. Its name and its effort are then sent as the callee's.
            sent = policy.rewrite(replace(request, model=model.name), notes or Notes(), agent)
            request = replace(sent, model=request.model, settings=others(sent.settings, (EFFORT,)))
        is_blanked = self._renderings[name].is_control and self._settings.grader.sends_whole_call
        return controls.blanked(request, self._blanked) if is_blanked else request

    def _number_of(self, offer: Request, name: str) -> int:
        """Most calls of an agent offer the same tools, which the plan then holds once."""
        number = self._offer_numbers[name].setdefault(
            msgspec.json.encode(offer), len(self.offers[name])
        )
        if number == len(self.offers[name]):
            self.offers[name].append(offer)
        return number


def _with_every_user_named(request: Request) -> Request:
    """Some frameworks name every speaker or none, and all of them must send the same."""
    if not any(message.name for message in request.messages):
        return request
    messages = [
        replace(message, name=message.name or "user") if message.role == "user" else message
        for message in request.messages
    ]
    return replace(request, messages=tuple(messages))


def _planned(message: Message, teaching: str, is_alone: bool) -> PlannedMessage:
    fields, text = openai.write_message(message), message.text
    if fields["role"] == message.role:
        del fields["role"]
    if isinstance(message.content, str):
        del fields["content"]
    elif not text:
        return PlannedMessage(message.role, (), fields or None)
    kind = "system" if message.role == "system" and not is_alone else "message"
    parts: tuple[Part, ...] = (Part(kind, text),)
    if teaching and message.role != "assistant" and text.startswith(teaching + SEPARATOR):
        parts = Part("teaching", teaching), Part(kind, text.removeprefix(teaching + SEPARATOR))
    return PlannedMessage(message.role, parts, fields or None)
