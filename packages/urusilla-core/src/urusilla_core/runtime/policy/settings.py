"""The keys of a policy: the same in `[arms.NAME]`, in a policy file and as arguments."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from urusilla_core.base import files
from urusilla_core.base.errors import InputError
from urusilla_core.base.files import Closed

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

    def __post_init__(self) -> None:
        if self.keep_results is None and self.mask_batch != 1:
            raise ValueError("`mask_batch` needs `keep_results`")
        if self.keep_results is None and any(rule.keep for rule in self.tools.values()):
            raise ValueError("a tool's `keep` needs `keep_results`")
        if self.system and self.system.isspace():
            raise ValueError("`system` is blank")
        if self.system and self.system_file:
            raise ValueError("give `system` or `system_file`, not both")

    @property
    def is_only_a_format(self) -> bool:
        """Whether it says no more than `format`, `teaching` and `drop`."""
        return replace(self, format=None, teaching=None, drop=()) == PolicySettings()

    def with_files_read(self, folder: Path) -> "PolicySettings":
        if not self.system_file:
            return self
        text = files.read_text(folder / self.system_file, files.MIB)
        if not text.strip():
            raise InputError(f"The `system_file` {folder / self.system_file} is empty.")
        return replace(self, system=text, system_file=None)

    def as_data(self) -> dict[str, Any]:
        data: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return data

    def losses(self) -> list[str]:
        """What it leaves out, each worded to follow "it leaves out". Empty if it loses nothing."""
        lost = list(self.drop)
        lost += [f"{field} of {name}" for name, rule in self.tools.items() for field in rule.drop]
        if self.tool_definitions == "short":
            lost.append("the descriptions of tools' parameters")
        lost += [f"the tool {name}" for name in self.drop_tools]
        if self.keep_results is not None:
            batches = f" ({self.mask_batch} at a time)" if self.mask_batch > 1 else ""
            lost.append(f"tools' results older than the last {self.keep_results}{batches}")
        if self.system:
            lost.append("your system prompt (it sends another)")
        return lost + [f"whatever the transform {name} removes" for name in self.transforms]
