"""One client for each arm of each receiver: built or taken, probed, and always closed."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import metadata
from typing import Any

from urusilla_core.base import redaction
from urusilla_core.base.errors import ClientRefused, InputError
from urusilla_core.chat import Request, openai
from urusilla_core.running import adapter
from urusilla_core.running.adapter import Adapter, Agent, ClientSettings, Connection
from urusilla_core.running.journal.entries import ClientRecord
from urusilla_core.running.scripts.asks import Ask
from urusilla_core.running.wire import anthropic_sdk, requests, wiretap
from urusilla_core.study import prompts
from urusilla_core.study.plan import Arm, Plan
from urusilla_core.study.settings.tables import Model

Factory = Callable[..., Any]
# SDKs fall back on OPENAI_API_KEY when given no key, and would send it to any endpoint.
_NO_KEY = "unused"


def wanted_request(plan: Plan, model: Model, ask: Ask) -> requests.Wanted:
    return requests.Wanted(ask.as_sent_to(plan, model), ask.request(plan))


def _settings(model: Model, *, needs_key: bool) -> ClientSettings:
    key = os.environ.get(model.api_key_env or "", "").strip()
    if model.api_key_env and needs_key and not (key and key.isascii() and key.isprintable()):
        problem = "holds characters that no key has" if key else "is not set"
        raise InputError(
            f"The variable {model.api_key_env}, named by `api_key_env` in study.toml, {problem}. "
            "Export your API key in it, then run again."
        )
    return ClientSettings(model.name, model.base_url, key or _NO_KEY, requests.parameters(model))


class AgentSlot:
    """A job's agent. It is replaced whenever its history is not the one that the script wants."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._agent: Agent | None = None
        self._state: object = None

    async def send(self, wanted: requests.Wanted) -> str | None:
        if not wanted.is_plain_dialogue:
            self._agent = None
            await self._send_whole(wanted.request)
            return None
        *history, (_, text) = ((each.role, each.text) for each in wanted.request.messages)
        system = history.pop(0)[1] if history and history[0][0] == "system" else ""
        agent, shape = self._agent, wanted.request.response_format
        self._agent = None
        if agent is None or self._state != (system, history, shape):
            agent = self._connection.open_agent(system, list(history), shape)
        kept = await agent.send(text)
        self._agent = agent
        self._state = system, [*history, ("user", text), ("assistant", kept)], shape
        return kept

    async def _send_whole(self, request: Request) -> None:
        if send_request := getattr(self._connection, "send_request", None):
            await send_request(request)
        elif (replay := getattr(self._connection, "replay", None)) and not request.tools:
            await replay(openai.write_request(request)["messages"], request.response_format)
        else:
            raise ClientRefused(
                "its adapter has no `send_request`, which a task's own history or tools need"
            )


class Clients:
    def __init__(
        self,
        plan: Plan,
        entries: Sequence[metadata.EntryPoint],
        factories: Sequence[Callable[[], Factory] | None],
    ) -> None:
        """`factories` are loaders, so that the operator's code is imported after the framework."""
        self._plan = plan
        self._entries = entries
        self._loaders = factories
        self._opened: list[tuple[Adapter, Any]] = []
        self.connections: dict[tuple[int, str, bool], Connection] = {}  # True for a sender
        self.records: list[ClientRecord] = []
        self.versions = {"urusilla-core": metadata.version("urusilla-core")}

    async def open(self) -> None:
        """Every client is probed before any request, so a refusal costs nothing."""
        settings = [
            _settings(model, needs_key=loader is None)
            for model, loader in zip(self._plan.models, self._loaders, strict=True)
        ]
        keys = {each.api_key for each in settings} - {_NO_KEY}
        for receiver, (entry, loader) in enumerate(zip(self._entries, self._loaders, strict=True)):
            framework = adapter.load(entry)
            for name in framework.distributions:
                with contextlib.suppress(metadata.PackageNotFoundError):
                    self.versions[name] = metadata.version(name)
            try:
                factory = loader() if loader else framework.build_client
            except InputError as error:
                raise InputError(redaction.mask_known(str(error), keys)) from None
            for arm, ask in self._first_asks(receiver):
                is_sender = ask.purpose == "write"
                model = ask.as_sent_to(self._plan, self._plan.models[receiver])
                try:
                    client = await _make(factory, _settings(model, needs_key=False))
                    connection = self._adopt(framework, client, (receiver, arm.name, is_sender))
                    seen = await _probe(connection, wanted_request(self._plan, model, ask))
                except ClientRefused as refusal:
                    cause = redaction.mask_known(str(refusal), keys)
                    if "anthropic" in cause.lower() or any(
                        anthropic_sdk.is_anthropic(c) for _, c in self._opened
                    ):
                        cause += anthropic_sdk.version_advice()
                    if is_sender and loader:
                        cause += ". A factory that takes one argument is given the sender's limit"
                    whose = f"{arm.name} arm's sender" if is_sender else f"{arm.name} arm"
                    raise ClientRefused(
                        f"The client for the {whose} was refused: {cause}. Nothing was sent."
                    ) from None
                kind = type(client).__name__
                self.records.append(
                    ClientRecord(
                        receiver,
                        arm.name,
                        entry.name,
                        kind,
                        loader is not None,
                        seen.protocol,
                        seen.path,
                        seen.settings,
                        is_sender,
                    )
                )

    def _first_asks(self, receiver: int) -> Iterator[tuple[Arm, Ask]]:
        """One for each client. A sender has its own, since its output limit differs."""
        plan = self._plan
        task = next((each for each in plan.tasks if each.offers), plan.tasks[0])
        for arm in plan.arms_of(receiver):
            name = task.rendering_for(arm)
            opening, turns = prompts.task_opening(plan, task, name), task.turns
            prompt, contract = prompts.task_prompts(plan, task, name)[0], turns[0].contract
            schema, offer = plan.contracts[contract].schema, plan.offer(task, name)
            yield arm, Ask(opening, prompt, "task", name, schema, offer=offer)
            relays = (relay for each in plan.tasks for relay in prompts.relays(plan, each, name))
            if plan.sender and (relay := next(relays, None)):
                system, prompt = prompts.sender_messages(plan, relay, name)
                yield arm, Ask((system,), prompt, "write", name, None)

    def _adopt(self, framework: Adapter, client: Any, key: tuple[int, str, bool]) -> Connection:
        shared = ClientRefused("it is shared with another arm. Build a new one on each call")
        if any(client is other for _, other in self._opened):
            raise shared
        self._opened.append((framework, client))
        connection = framework.connect(client)
        if any(connection.sdk is other.sdk for other in self.connections.values()):
            raise shared
        wiretap.install(connection.sdk)
        self.connections[key] = connection
        if wiretap.is_closed(connection.sdk):
            raise ClientRefused("it is already closed. Build a new one on each call")
        return connection

    async def close(self) -> bool:
        """Whether every connection is now seen to be closed."""
        while self._opened:
            framework, client = self._opened.pop()
            with contextlib.suppress(Exception):
                await framework.close(client)
        return all(wiretap.is_closed(each.sdk) for each in self.connections.values())


async def _probe(connection: Connection, wanted: requests.Wanted) -> requests.Seen:
    """Let a real agent build the request, and stop it at the wire."""
    seen: list[requests.Seen] = []

    async def send_nothing(request: requests.Seen) -> None:
        seen.append(request)

    watch = wiretap.Watch(wanted, send_nothing, lambda _: None)
    await wiretap.watched(watch, partial(AgentSlot(connection).send, wanted))
    return seen[0]


async def _make(factory: Factory, settings: ClientSettings) -> Any:
    """Call the factory, with the settings if it needs an argument."""
    try:
        try:
            inspect.signature(factory).bind()
        except TypeError:
            client = factory(settings)
        else:
            client = factory()
        return await client if inspect.isawaitable(client) else client
    except Exception as error:
        detail = redaction.mask_text(str(error))[0][:300]
        raise ClientRefused(f"building it raised {type(error).__name__}: {detail}") from None
