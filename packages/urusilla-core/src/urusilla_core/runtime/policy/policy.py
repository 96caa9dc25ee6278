"""A policy: settings that build one pure function from a request to a request."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from urusilla_core.base import redaction
from urusilla_core.base.errors import InputError, UrusillaError
from urusilla_core.base.toml_file import GivenSettings, TomlFile
from urusilla_core.chat import Body, Request, shapes
from urusilla_core.formats.registry import AS_IS
from urusilla_core.runtime.policy import plugins
from urusilla_core.runtime.policy.formatting import Formatting, PayloadFormats
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.runtime.policy.transforms import (
    DropTools,
    MaskOldResults,
    Notes,
    ReplaceSystemPrompt,
    Transform,
    shorten_definitions,
)

_logger = logging.getLogger("urusilla_core")


class Policy:
    """What to change in a request before it is sent. docs/policies.md gives the settings."""

    def __init__(self, **settings: Any) -> None:
        if isinstance(drop := settings.get("drop"), str):
            raise InputError(f"`drop` is a list of field names. Write it as [{drop!r}].")
        if isinstance(settings.get("system_file"), Path):
            settings["system_file"] = str(settings["system_file"])
        given = GivenSettings(settings, "Policy").convert(PolicySettings)
        # Not with the settings' own checks: in a study, an arm's name may be its format.
        if given.teaching and not given.format:
            raise InputError("`teaching` needs the `format` that it explains.")
        self.settings = given.with_files_read(Path())
        self._transforms = _transforms(self.settings)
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
        return _from_data, (self.settings.as_data(),)

    @property
    def name(self) -> str:
        """For a recording to call it by."""
        return (self.settings.format or AS_IS) if self.settings.is_only_a_format else "a policy"

    def rewrite(self, request: Request, notes: Notes | None = None) -> Request:
        notes = notes or Notes()
        for transform in self._transforms:
            request = transform(request, notes)
        return request

    def apply(self, body: Body) -> Body:
        """A request of chat completions, Responses or Anthropic's messages, with this policy.

        It is a new dict. After any fault it is the same request, and one warning is logged.
        """
        # An iterator can be read only once.
        body = {k: list(v) if isinstance(v, Iterator) else v for k, v in body.items()}
        try:
            plain = body | {k: _plain(body[k]) for k in ("messages", "input") if k in body}
            api = shapes.dialect_of(plain)
            request = api.read_request(plain)
            if (sent := self.rewrite(request)) == request:
                return body
            return api.write_back(body if api is shapes.CHAT else plain, request, sent)
        except Exception as error:
            self.warn_of(error)
            return body

    def warn_of(self, error: Exception) -> None:
        """Logs that a request went unchanged, the first time only."""
        if not self._has_warned:
            self._has_warned = True
            cause = str(error) if isinstance(error, UrusillaError) else type(error).__name__
            _logger.warning("A request was sent unchanged (%s).", redaction.mask_text(cause)[0])


def _plain(value: Any) -> Any:
    """Apps often put the SDK's own reply objects back into the history."""
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        is_nested = isinstance(value.get("content"), list | tuple)
        return value | {"content": _plain(value["content"])} if is_nested else value
    return value.model_dump(exclude_unset=True) if hasattr(value, "model_dump") else value


def _from_data(settings: dict[str, Any]) -> Policy:
    return Policy(**settings)


def _transforms(settings: PolicySettings) -> list[Transform]:
    """In the order in which they run."""
    transforms: list[Transform] = []
    if settings.drop_tools:
        transforms.append(DropTools(settings.drop_tools))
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
        transforms.append(
            PayloadFormats(Formatting(name, settings.drop, settings.teaching), by_tool)
        )
    return [*transforms, *map(plugins.find, settings.transforms)]
