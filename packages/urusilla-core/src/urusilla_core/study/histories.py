"""Renders the request that a task brings with it, such as a logged call, for each arm."""

import operator
from collections import Counter, defaultdict
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from urusilla_core.base import tokens
from urusilla_core.chat import Message, Request, openai
from urusilla_core.chat.caching import CacheRule
from urusilla_core.chat.types import definitions_text
from urusilla_core.runtime.policy.formatting import LEFT_OUT
from urusilla_core.runtime.policy.policy import Policy
from urusilla_core.runtime.policy.transforms import Notes
from urusilla_core.study.plan import SEPARATOR, Part, PlannedMessage, Rendering
from urusilla_core.study.settings.tables import Settings


class RenderedCall(NamedTuple):
    """Each by rendering."""

    history: dict[str, tuple[PlannedMessage, ...]]
    offers: dict[str, int]
    cached: dict[str, int]


class Histories:
    def __init__(
        self, settings: Settings, renderings: dict[str, Rendering], policies: dict[str, Policy]
    ) -> None:
        self._settings = settings
        self._renderings = renderings
        self._policies = policies
        self._offer_numbers: dict[str, dict[bytes, int]] = defaultdict(dict)
        self.offers: dict[str, list[Request]] = defaultdict(list)
        self.left_unchanged: Counter[str] = Counter()
        self._pieces = tokens.remembering(tokens.pieces, {})

    def render(self, request: Request, sent_before: int | None) -> RenderedCall:
        if any(message.has_media for message in request.messages):
            raise ValueError("a message holds an image or a file, and a study sends only text")
        is_whole = self._settings.grader.sends_whole_call
        if not is_whole:
            request = _with_every_user_named(request)
        if not self._settings.show_tools:
            request = Request(request.messages, response_format=request.response_format)
        rendered = RenderedCall({}, {}, {})
        for name, rendering in self._renderings.items():
            sent = self._rewritten(name, request, notes := Notes())
            if sent_before is not None:
                rendered.cached[name] = self._cached(name, request, sent, sent_before)
            self.left_unchanged[name] += notes.left_unchanged
            is_alone = len(sent.messages) == 1 and self._settings.grader.replays_calls
            rendered.history[name] = tuple(
                _planned(message, rendering.teaching, is_alone) for message in sent.messages
            )
            if (offer := replace(sent, messages=())) != Request():
                rendered.offers[name] = self._number_of(offer, name)
        return rendered

    def _rewritten(self, name: str, request: Request, notes: Notes) -> Request:
        if policy := self._policies.get(name):
            request = policy.rewrite(request, notes)
        is_blanked = self._renderings[name].is_control and self._settings.grader.sends_whole_call
        return blank_results(request) if is_blanked else request

    def _cached(self, name: str, request: Request, sent: Request, sent_before: int) -> int:
        """In thousandths, by word pieces: a plan must be the same with and without a tokenizer."""
        shared = request.messages[:sent_before]
        if shared and all(each.role == "system" for each in shared):
            shared += (Message("user"),)  # alone, a system message would be taken for a prompt
        earlier = (
            self._rewritten(name, replace(request, messages=shared), Notes()) if shared else None
        )
        sizes = [
            self._pieces(each.text) + sum(self._pieces(c.arguments) for c in each.tool_calls)
            for each in sent.messages
        ]
        tools = self._pieces(definitions_text(sent.tools))
        same = takewhile(bool, map(operator.eq, earlier.messages if earlier else (), sent.messages))
        held = CacheRule().kept(tools + sum(sizes[: len(list(same))]))
        return round(1000 * held / max(tools + sum(sizes), 1))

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


def blank_results(request: Request) -> Request:
    messages = [
        replace(message, content=LEFT_OUT) if message.role == "tool" and message.text else message
        for message in request.messages
    ]
    return replace(request, messages=tuple(messages))
