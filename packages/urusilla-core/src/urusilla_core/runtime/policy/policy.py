"""A policy: settings that build one pure function from a request to a request."""

import contextlib
import logging
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from urusilla_core.base import canonical, redaction
from urusilla_core.base.errors import InputError, UrusillaError
from urusilla_core.base.toml_file import GivenSettings, TomlFile
from urusilla_core.chat import Body, Request, shapes
from urusilla_core.chat.profiles import profile
from urusilla_core.chat.wire import MISSHAPEN
from urusilla_core.formats.registry import AS_IS
from urusilla_core.runtime import callers
from urusilla_core.runtime.policy import plugins
from urusilla_core.runtime.policy.caching.marks import with_marks
from urusilla_core.runtime.policy.formatting import Formatting, PayloadFormats
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.runtime.policy.transforms import (
    ChooseModel,
    DropTools,
    MaskOldResults,
    MoveLines,
    Notes,
    ReplaceSystemPrompt,
    Transform,
    ask_for_flex,
    shorten_definitions,
    sort_tools,
)

# A framework's own message types have no place for these.
_WIRE_KEYS = frozenset({"cache", "model", "reasoning_effort", "service_tier"})
_logger = logging.getLogger("urusilla_core")


class Policy:
    """What to change in a request before it is sent. docs/policies.md gives the settings."""

    KEYS = PolicySettings.__struct_fields__

    def __init__(self, **settings: Any) -> None:
        if isinstance(drop := settings.get("drop"), str):
            raise InputError(f"`drop` is a list of field names. Write it as [{drop!r}].")
        if isinstance(settings.get("system_file"), Path):
            settings["system_file"] = str(settings["system_file"])
        given = GivenSettings(settings, "Policy").convert(PolicySettings)
        self.settings = given.with_files_read(Path())
        self._transforms = {
            agent: _transforms(self.settings.for_agent(agent))
            for agent in (None, *self.settings.agents)
        }
        self._needs_study = {a: self.settings.for_agent(a).needs_study for a in self._transforms}
        otherwise = self.settings.otherwise
        self.otherwise: Policy | None = policy_from(otherwise) if otherwise else None
        self.digest = canonical.short(canonical.digest(self.settings.as_data()))
        self._narrower: dict[frozenset[str], Policy] = {}
        self._has_warned = False

    @classmethod
    def load(cls, path: str | Path) -> "Policy":
        """From a TOML file, such as `report --policy` writes."""
        file = TomlFile(Path(path))
        if not file.data:
            raise InputError(f'{path} is empty. Give it a setting, such as format = "shortest".')
        settings = file.convert(PolicySettings).with_files_read(file.path.parent)
        try:
            return cls(**settings.as_data())
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in self.settings.as_data().items())
        return f"Policy({', '.join(arguments)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return policy_from, (self.settings,)

    @property
    def name(self) -> str:
        """For a recording to call it by."""
        return (self.settings.format or AS_IS) if self.settings.is_only_a_format else "a policy"

    @cached_property
    def above_the_wire(self) -> "Policy":
        return self.without(_WIRE_KEYS)

    @cached_property
    def left_to_the_wire(self) -> "Policy":
        """With `move_lines` again, since no mark may follow those lines."""
        return policy_from(self.settings.only(_WIRE_KEYS | {"move_lines"}))

    def without(self, keys: frozenset[str]) -> "Policy":
        if keys and keys not in self._narrower:
            self._narrower[keys] = policy_from(self.settings.only(set(self.KEYS) - keys))
        return self._narrower.get(keys, self)

    def needs_study(self, agent: str | None) -> bool:
        return self._needs_study.get(agent, self._needs_study[None])

    def caller(self, request: Request, agent: str | None) -> str | None:
        """The name of its table. Callers that have no name are labelled by their instructions."""
        if agent not in self._transforms or agent is None:
            has_labels = any(map(callers.is_a_label, self.settings.agents))
            if has_labels and (label := callers.label_of(request)) in self.settings.agents:
                return label
        return agent

    def rewrite(
        self, request: Request, notes: Notes | None = None, agent: str | None = None
    ) -> Request:
        notes, agent = notes or Notes(), self.caller(request, agent)
        for transform in self._transforms.get(agent, self._transforms[None]):
            request = transform(request, notes)
        return request

    def apply(self, body: Body, agent: str | None = None) -> Body:
        """A request of chat completions, Responses or Anthropic's messages, with this policy.

        It is a new dict. After any fault only its model is changed, and one warning is logged.
        """
        # An iterator can be read only once.
        body = {k: list(v) if isinstance(v, Iterator) else v for k, v in body.items()}
        try:
            plain = body | {k: _plain(body[k]) for k in ("messages", "input") if k in body}
            api = shapes.dialect_of(plain)
            request = api.read_request(plain)
            if (sent := self.rewrite(request, agent=agent)) == request:
                return body
            return api.write_back(body if api is shapes.CHAT else plain, request, sent)
        except Exception as error:
            return self.after_a_fault(error, body, agent)

    def after_a_fault(self, error: Exception, body: Body, agent: str | None) -> Body:
        """What to send then. Another model may refuse the reasoning that this one has signed."""
        if model := self.settings.for_agent(agent).model:
            with contextlib.suppress(*MISSHAPEN, InputError):
                body = shapes.dialect_of(body).with_model(body, model)
                self.warn_of(error, "unchanged but for its model")
        self.warn_of(error)
        return body

    def warn_of(self, error: Exception, how: str = "unchanged") -> None:
        """Logs that a request went unchanged, the first time only."""
        if not self._has_warned:
            self._has_warned = True
            cause = str(error) if isinstance(error, UrusillaError) else type(error).__name__
            _logger.warning("A request was sent %s (%s).", how, redaction.mask_text(cause)[0])


def _plain(value: Any) -> Any:
    """Apps often put the SDK's own reply objects back into the history."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        is_nested = isinstance(value.get("content"), list | tuple)
        return value | {"content": _plain(value["content"])} if is_nested else value
    return value.model_dump(exclude_unset=True) if hasattr(value, "model_dump") else value


def policy_from(settings: PolicySettings) -> Policy:
    return Policy(**settings.as_data())


def _transforms(settings: PolicySettings) -> list[Transform]:
    """In the order in which they run."""
    _check_format(settings)
    transforms: list[Transform] = []
    if settings.model or settings.reasoning_effort:
        transforms.append(ChooseModel(settings.model, settings.reasoning_effort))
    if settings.service_tier == "flex":
        transforms.append(ask_for_flex)
    if settings.drop_tools:
        transforms.append(DropTools(settings.drop_tools))
    if settings.tool_order == "sorted":
        transforms.append(sort_tools)
    if settings.tool_definitions == "short":
        transforms.append(shorten_definitions)
    if settings.system:
        transforms.append(ReplaceSystemPrompt(settings.system.strip()))
    if settings.keep_results is not None:
        kept = {name for name, rule in settings.tools.items() if rule.keep}
        transforms.append(MaskOldResults(settings.keep_results, settings.mask_batch, kept))
    name = settings.format or AS_IS
    by_tool = {
        tool: Formatting(
            rule.format or name,
            (*settings.drop, *rule.drop),
            settings.teaching if rule.format in (None, name) else None,
        )
        for tool, rule in settings.tools.items()
        if rule.format or rule.drop
    }
    if name != AS_IS or settings.drop or by_tool:
        usual = Formatting(name, settings.drop, settings.teaching)
        only_results = settings.format_applies_to == "results"
        transforms.append(PayloadFormats(usual, by_tool, only_results=only_results))
    transforms += map(plugins.find, settings.transforms)
    if settings.move_lines:
        transforms.append(MoveLines(settings.move_lines))
    if settings.cache != "as-is":
        transforms.append(partial(_turn_the_cache_on, settings.cache))
    return transforms


def _turn_the_cache_on(lifetime: str, request: Request, notes: Notes) -> Request:
    if not profile(request.model).cache.needs_marks:
        return request
    notes.cache = lifetime
    if notes.leaves_marks_to_a_planner:
        return request
    return with_marks(request, lifetime, ends_in_moved_lines=notes.moved is not None)


def _check_format(settings: PolicySettings) -> None:
    """Not with the settings' own checks: in a study, an arm's name may be its format."""
    if settings.teaching and not settings.format:
        raise InputError("`teaching` needs the `format` that it explains.")
    if settings.format_applies_to != "all" and not (settings.format or settings.drop):
        raise InputError("`format_applies_to` needs a `format` or `drop`.")
    if settings.teaching and settings.format == AS_IS:
        _logger.warning(
            '`teaching` is not sent with format = "as-is". Remove it, or name a format.'
        )
