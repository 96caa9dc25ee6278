"""One client for each arm of each receiver: built or taken, probed, and always closed."""

import contextlib
import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple

from urusilla_core.base import redaction
from urusilla_core.base.errors import ClientRefused, InputError
from urusilla_core.chat import Request, openai
from urusilla_core.running import adapter
from urusilla_core.running.adapter import Adapter, Agent, ClientSettings, Connection
from urusilla_core.running.journal.entries import ClientRecord
from urusilla_core.running.scripts.asks import Ask
from urusilla_core.running.scripts.replay import JUDGE
from urusilla_core.running.scripts.trial import ask_the_judge
from urusilla_core.running.wire import anthropic_sdk, requests, wiretap
from urusilla_core.study import prompts
from urusilla_core.study.plan import Plan, PlannedTask
from urusilla_core.study.settings.tables import Model

Factory = Callable[..., Any]
# SDKs fall back on OPENAI_API_KEY when given no key, and would send it to any endpoint.
_NO_KEY = "unused"


class ClientKey(NamedTuple):
    receiver: int
    arm: str
    is_sender: bool  # which has a client of its own, since its output limit differs

    @property
    def owner(self) -> str:
        if self.arm == JUDGE:
            return "judge"
        return f"{self.arm} arm's sender" if self.is_sender else f"{self.arm} arm"


def client_key(receiver: int, arm: str, ask: Ask) -> ClientKey:
    owner = JUDGE if ask.purpose == "judge" else arm
    return ClientKey(ask.receiver(receiver), owner, ask.purpose == "write")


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
    parameters = requests.parameters(model)
    return ClientSettings(
        model.name, model.base_url, key or _NO_KEY, parameters, model.api or "openai"
    )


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
        self.connections: dict[ClientKey, Connection] = {}
        self.records: list[ClientRecord] = []
        self.versions = {"urusilla-core": metadata.version("urusilla-core")}

    async def open(self) -> None:
        """Every client is probed before any request, so a refusal costs nothing."""
        plan = self._plan
        loaders = [*self._loaders, *(self._loaders[0] for _ in plan.other_models or ())]
        settings = [
            _settings(model, needs_key=loader is None)
            for model, loader in zip(plan.callees, loaders, strict=True)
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
            for key, ask in self._first_asks(receiver).items():
                model = ask.as_sent_to(plan, plan.models[receiver])
                # A factory that is told nothing can build a client for only one model.
                is_own = bool(loader) and (ask.callee is None or _takes_settings(factory))
                try:
                    build = factory if is_own else framework.build_client
                    client = await _make(build, _settings(model, needs_key=not is_own))
                    connection = self._adopt(framework, client, key)
                    seen = await _probe(connection, wanted_request(plan, model, ask))
                except ClientRefused as refusal:
                    cause = redaction.mask_known(str(refusal), keys)
                    if "anthropic" in cause.lower() or any(
                        anthropic_sdk.is_anthropic(c) for _, c in self._opened
                    ):
                        cause += anthropic_sdk.version_advice(cause)
                    if key.is_sender and loader:
                        cause += ". A factory that takes one argument is given the sender's limit"
                    raise ClientRefused(
                        f"The client for the {key.owner} was refused: {cause}. Nothing was sent."
                    ) from None
                kind = type(client).__name__
                self.records.append(
                    ClientRecord(
                        key.receiver,
                        key.arm,
                        entry.name,
                        kind,
                        is_own,
                        seen.protocol,
                        seen.path,
                        seen.settings,
                        key.is_sender,
                    )
                )

    def _first_asks(self, receiver: int) -> dict[ClientKey, Ask]:
        """One for each client, with tools where any of its tasks has them."""
        plan, asks = self._plan, list[tuple[str, Ask]]()
        for arm in plan.arms_of(receiver):
            tasks = plan.tasks if arm.rendering in plan.controls else plan.with_guards
            by_callee: dict[int | None, PlannedTask] = {}
            for task in sorted(tasks, key=lambda each: not each.offers):
                if arm.rendering not in task.unchanged:
                    by_callee.setdefault(task.callees.get(arm.rendering), task)
            for callee, task in by_callee.items():
                name = task.rendering_for(arm)
                opening, prompt = (
                    prompts.task_opening(plan, task, name),
                    prompts.task_prompts(plan, task, name)[0],
                )
                schema, offer = (
                    plan.contracts[task.turns[0].contract].schema,
                    plan.offer(task, name),
                )
                asks.append(
                    (
                        arm.name,
                        Ask(opening, prompt, "task", name, schema, offer=offer, callee=callee),
                    )
                )
            relays = (
                relay for each in plan.tasks for relay in prompts.relays(plan, each, arm.rendering)
            )
            if plan.sender and (relay := next(relays, None)):
                system, prompt = prompts.sender_messages(plan, relay, arm.rendering)
                asks.append((arm.name, Ask((system,), prompt, "write", arm.rendering, None)))
        if plan.judge and not receiver:
            pair = plan.judge.test[0]
            asks.append((JUDGE, next(ask_the_judge(plan, plan.with_guards[pair.task], pair.text))))
        return {client_key(receiver, arm, ask): ask for arm, ask in asks}

    def _adopt(self, framework: Adapter, client: Any, key: ClientKey) -> Connection:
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


def _takes_settings(factory: Factory) -> bool:
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return True
    return False


async def _make(factory: Factory, settings: ClientSettings) -> Any:
    try:
        client = factory(settings) if _takes_settings(factory) else factory()
        return await client if inspect.isawaitable(client) else client
    except Exception as error:
        detail = redaction.mask_text(str(error))[0][:300]
        raise ClientRefused(f"building it raised {type(error).__name__}: {detail}") from None
