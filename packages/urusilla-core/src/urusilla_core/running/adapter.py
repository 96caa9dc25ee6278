"""What the core asks of a framework, and how it finds one."""

import importlib.util
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

from urusilla_core.base.errors import InputError
from urusilla_core.runtime.patching import ADAPTERS

HOW_TO_INSTALL = 'In a clone of urusilla-lab, run: pip install ".[autogen]" or ".[camel]"'


@dataclass(frozen=True)
class ClientSettings:
    """The plan's endpoint, and the request fields that every call must carry."""

    model: str
    base_url: str
    api_key: str = field(repr=False)
    parameters: dict[str, Any]
    api: str = "openai"  # or "anthropic"

    @property
    def verify(self) -> ssl.SSLContext | bool:
        """For an HTTP client's `verify`. Plain HTTP is spared the loading of certificates."""
        return self.base_url.startswith("https") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Agent(Protocol):
    async def send(self, text: str) -> str | None:
        """Make one model call. Returns the reply as the agent's history now holds it."""


class Connection(Protocol):
    @property
    def sdk(self) -> Any:
        """The provider SDK's async client. The core watches its httpx client, `_client`."""

    def open_agent(
        self,
        system: str,
        history: Sequence[tuple[str, str]],
        response_format: dict[str, Any] | None,
    ) -> Agent:
        """A fresh agent without tools or memory. `history` holds (role, text) pairs.

        An empty `system` means that no system message is sent. For a call that is no such dialogue,
        a connection needs `send_request` as well: see docs/adapters.md.
        """


class Adapter(Protocol):
    distributions: Sequence[str]  # whose versions the journal records

    def build_client(self, settings: ClientSettings) -> Any:
        """The framework's model client for that endpoint and its `api`."""

    def connect(self, client: Any) -> Connection:
        """Take over a client, ours or the operator's, or raise `ClientRefused`."""

    async def close(self, client: Any) -> None:
        """Close any client, a refused one too."""


def installed() -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=ADAPTERS)}


def packaged_file(name: str, file: str) -> Path | None:
    """A file that an installed adapter's package holds, found without importing anything."""
    entry = installed().get(name)
    spec = entry and importlib.util.find_spec(entry.module.partition(".")[0])
    paths = (Path(folder, file) for folder in (spec and spec.submodule_search_locations) or ())
    return next(filter(Path.is_file, paths), None)


def find(name: str) -> metadata.EntryPoint:
    """Looks the adapter up without importing it."""
    adapters = installed()
    if name not in adapters:
        raise InputError(
            f"No adapter named {name!r} is installed (installed: {', '.join(adapters) or 'none'}). "
            + HOW_TO_INSTALL
        )
    return adapters[name]


def load(entry: metadata.EntryPoint) -> Adapter:
    try:
        adapter: Adapter = entry.load()()
    except ImportError as error:
        raise InputError(
            f"The {entry.name} adapter cannot import its framework ({error}). Reinstall it."
        ) from None
    return adapter
