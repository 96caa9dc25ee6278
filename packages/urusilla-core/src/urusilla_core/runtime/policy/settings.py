"""The keys of a policy: the same in `[arms.NAME]`, in a policy file and as arguments."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.base.files import Closed
from urusilla_core.base.toml_file import GivenSettings
from urusilla_core.chat.wire import others

POLICY_MARK = "# urusilla-lab-policy/1"  # the first line of a policy file that we write
NEED_NO_STUDY = ("cache", "service_tier")
# What a study of a log may take as given. It cannot price the tier, which it never asks for.
UNDER_EVERY_ARM = ("cache", "tool_order")

Name = Annotated[str, Meta(min_length=1)]


class ToolRule(Closed, frozen=True, omit_defaults=True):
    """For one tool's results, in place of the policy's own `format`, and beside its `drop`."""

    format: Name | None = None
    drop: tuple[Name, ...] = ()
    keep: bool = False  # never masked


class PolicySettings(Closed, frozen=True, omit_defaults=True):
    format: Name | None = None
    teaching: str | None = None
    drop: tuple[Name, ...] = ()
    tool_definitions: Literal["as-is", "short"] = "as-is"
    drop_tools: tuple[Name, ...] = ()
    keep_results: Annotated[int, Meta(ge=0)] | None = None
    mask_batch: Annotated[int, Meta(ge=1)] = 1
    system: Name | None = None
    system_file: Name | None = None
    transforms: tuple[Name, ...] = ()
    tools: dict[str, ToolRule] = {}
    format_applies_to: Literal["all", "results"] = "all"
    cache: Literal["as-is", "5m", "1h"] = "as-is"
    tool_order: Literal["as-is", "sorted"] = "as-is"
    move_lines: tuple[Name, ...] = ()
    model: Name | None = None
    reasoning_effort: Name | None = None
    service_tier: Literal["as-is", "flex"] = "as-is"
    agents: dict[str, dict[str, Any]] = {}  # as given, since a default may be given on purpose
    otherwise: "PolicySettings | None" = None  # for the conversations outside a rollout's share

    def __post_init__(self) -> None:
        if self.keep_results is None and self.mask_batch != 1:
            raise ValueError("`mask_batch` needs `keep_results`")
        if self.keep_results is None and any(rule.keep for rule in self.tools.values()):
            raise ValueError("a tool's `keep` needs `keep_results`")
        if self.system and self.system.isspace():
            raise ValueError("`system` is blank")
        if self.system and self.system_file:
            raise ValueError("give `system` or `system_file`, not both")
        if any(start.isspace() or "\n" in start for start in self.move_lines):
            raise ValueError("each of `move_lines` is the start of one line, and is not blank")
        if any(own.keys() & {"agents", "otherwise"} for own in self.agents.values()):
            raise ValueError("an agent's table cannot hold `agents` or `otherwise`")
        if self.otherwise and self.otherwise.otherwise:
            raise ValueError("[otherwise] cannot hold another `otherwise`")

    def for_agent(self, name: str | None) -> "PolicySettings":
        """An agent's own keys take the place of the others."""
        shared, own = replace(self, agents={}, otherwise=None), self.agents.get(name or "")
        if not own:
            return shared
        if own.keys() & {"system", "system_file"}:
            shared = replace(shared, system=None, system_file=None)
        return GivenSettings(shared.as_data() | own, f"[agents.{name}]").convert(PolicySettings)

    def each(self) -> list["PolicySettings"]:
        """What agents without a table get, and what each of the others gets."""
        return [self.for_agent(name) for name in (None, *self.agents)]

    def over(self, base: "PolicySettings") -> "PolicySettings":
        """With the keys of `base` that it does not set itself."""
        agents = {
            n: base.agents.get(n, {}) | self.agents.get(n, {}) for n in base.agents | self.agents
        }
        return msgspec.convert(base.as_data() | self.as_data() | {"agents": agents}, PolicySettings)

    def without(self, base: "PolicySettings") -> "PolicySettings":
        """Less the keys that `base` sets in the same way."""

        def rest(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in ours.items() if theirs.get(key) != value}

        agents = {name: rest(own, base.agents.get(name, {})) for name, own in self.agents.items()}
        agents = {name: own for name, own in agents.items() if own}
        kept = rest(self.as_data(), base.as_data()) | {"agents": agents}
        return msgspec.convert(kept, PolicySettings)

    def only(self, keys: Collection[str]) -> "PolicySettings":
        """Without any other key, in the agents' tables too."""

        def kept(settings: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in settings.items() if key in keys}

        agents = {name: kept(own) for name, own in self.agents.items() if kept(own)}
        return msgspec.convert(kept(self.as_data()) | {"agents": agents}, PolicySettings)

    @property
    def needs_study(self) -> bool:
        """Whether the model reads other text, or is another model."""
        return any(each.as_data().keys() - NEED_NO_STUDY for each in self.each())

    @property
    def has_a_cache(self) -> bool:
        return any(each.cache != "as-is" for each in self.each())

    @property
    def caches_for_an_hour(self) -> bool:
        return "1h" in (self.cache, *(own.get("cache") for own in self.agents.values()))

    @property
    def is_only_a_format(self) -> bool:
        """Whether it says no more than `format`, `teaching` and `drop`."""
        return replace(self, format=None, teaching=None, drop=()) == PolicySettings()

    def with_files_read(self, folder: Path) -> "PolicySettings":
        def read(name: str) -> str:
            if not (text := files.read_text(folder / name, files.MIB)).strip():
                raise InputError(f"The `system_file` {folder / name} is empty.")
            return text

        agents = dict(self.agents)
        for name, own in self.agents.items():
            if "system_file" in own and (file := self.for_agent(name).system_file):
                agents[name] = others(own, ("system_file",)) | {"system": read(file)}
        system = read(self.system_file) if self.system_file else self.system
        otherwise = self.otherwise and self.otherwise.with_files_read(folder)
        return replace(self, system=system, system_file=None, agents=agents, otherwise=otherwise)

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return data

    def losses(self) -> list[str]:
        """What it leaves out, each worded to follow "it leaves out". Empty if it loses nothing."""
        lost = (
            loss
            for each in self.each()
            for key in sorted(each.as_data(), key=list(LOSSES).index)
            for loss in LOSSES[key](each)
        )
        return list(dict.fromkeys(lost))


def _old_results(settings: PolicySettings) -> list[str]:
    batches = f" ({settings.mask_batch} at a time)" if settings.mask_batch > 1 else ""
    return [f"tools' results older than the last {settings.keep_results}{batches}"]


_LOSSLESS = (
    *("format", "teaching", "format_applies_to", "mask_batch", "move_lines", "tool_order", "cache"),
    *("model", "reasoning_effort", "service_tier", "agents", "otherwise"),
)
# What each key leaves out when it is set.
LOSSES: dict[str, Callable[[PolicySettings], Iterable[str]]] = {
    "drop": lambda s: s.drop,
    "tools": lambda s: [f"{field} of {n}" for n, rule in s.tools.items() for field in rule.drop],
    "tool_definitions": lambda _: ["the descriptions of tools' parameters"],
    "drop_tools": lambda s: [f"the tool {name}" for name in s.drop_tools],
    "keep_results": _old_results,
    "system": lambda _: ["your system prompt (it sends another)"],
    "system_file": lambda _: ["your system prompt (it sends another)"],
    "transforms": lambda s: [f"whatever the transform {name} removes" for name in s.transforms],
    **dict.fromkeys(_LOSSLESS, lambda _: ()),
}
