"""What study.toml may say."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from urusilla_core.base import canonical
from urusilla_core.base.files import Closed
from urusilla_core.chat.billing import Prices, check_money
from urusilla_core.runtime.policy.settings import UNDER_EVERY_ARM, PolicySettings
from urusilla_core.study.grading.criteria import Scoring
from urusilla_core.study.grading.graders import ANSWERS, LOG_GRADERS, Grader
from urusilla_core.study.tasks.columns import Columns, Text
from urusilla_core.study.tasks.task import MAX_TASKS

Slug = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,47}\Z")]
Line = Annotated[str, Meta(min_length=1, max_length=128)]
Paragraph = Annotated[str, Meta(min_length=1, max_length=1000)]


class Operator(Closed, frozen=True):
    """Each default is the least flattering answer."""

    id: Slug
    relationship_to_project: Literal["same-project", "independent", "unknown"] = "unknown"
    prior_exposure: Literal["none", "possible", "known", "unknown"] = "unknown"
    provider: Line = "undeclared"
    disclosure: Paragraph = "Not declared."
    agent_assistance: Paragraph = "Not declared; assume that agents assisted."
    tasks_from_project: bool = True
    saw_expected_outputs: bool = True
    intervened: bool = True


class Lab(Closed, frozen=True):
    hypothesis: Paragraph
    stop_rule: Paragraph
    task_licence: Line
    redaction_policy: Paragraph
    experiment_class: Literal["SAME-PROJECT-ORCHESTRATED", "EXTERNAL-CONTROLLED"] = (
        "SAME-PROJECT-ORCHESTRATED"
    )
    consent_to_publish: bool = False
    allow_adoption: bool = False
    allow_retransmission: bool = False
    utility_threshold: Annotated[float, Meta(ge=-1e6, le=100)] = 0.0


MAX_HOPS = 16
MAX_MODELS, MAX_OTHER_MODELS = 8, 64

Positive = Annotated[int, Meta(ge=1)]
Teaching = Literal["capsule", "primer", "none"]
Objective = Literal["tokens", "money"]
Stopping = Literal["never", "early"]
Fallback = Literal["raw", "json"]


class Model(Closed, frozen=True):
    name: Line
    base_url: Text
    api_key_env: Text | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    max_output_tokens: Positive = 256
    output_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    context_tokens: Positive | None = None
    timeout_s: Annotated[float, Meta(gt=0, le=86_400)] = 600.0
    extra: dict[str, Any] = {}
    prices: Prices | None = None
    same_model_as: Text | tuple[Text, ...] = ()
    api: Literal["openai", "anthropic"] | UnsetType = UNSET  # else that of the client

    def identity(self) -> tuple[Any, ...]:
        """With the endpoint, what shapes a reply. The other settings are terms of calling it."""
        limit = self.output_limit_field, self.max_output_tokens
        return self.name, self.temperature, limit, canonical.dumps(self.extra)

    def endpoints(self) -> set[str]:
        """Its own, and those that the user says served the same model."""
        others = self.same_model_as
        urls = [self.base_url, *([others] if isinstance(others, str) else others)]
        return {url.rstrip("/") for url in urls}


class NamedModel(Model, frozen=True, kw_only=True):
    id: Slug


class Ceilings(Closed, frozen=True):
    max_calls: Positive | None = None
    max_tokens: Positive | None = None
    max_cost: Decimal | None = None

    def __post_init__(self) -> None:
        check_money(max_cost=self.max_cost)


class Limits(Ceilings, frozen=True):
    retries: Annotated[int, Meta(ge=0, le=20)] = 0
    repairs: Annotated[int, Meta(ge=0, le=10)] = 0
    requests_per_minute: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    shared: Text | None = None

    def shared_file(self, folder: Path) -> Path | None:
        return folder / self.shared if self.shared else None


class HopSettings(Closed, frozen=True):
    id: Slug
    model: Model


class Traffic(Closed, frozen=True):
    """Marks the tasks as an app's own calls, whose payloads each arm rewrites in place."""

    method: str
    agents: tuple[str, ...] = ()
    framework: str = ""
    logged_tokens: Positive | None = None
    covered_tokens: Annotated[int, Meta(ge=0)] | None = None
    covered_bill_percent: Annotated[float, Meta(ge=0, le=100)] | UnsetType = UNSET
    model: str | UnsetType = UNSET  # that wrote the log, where it says
    # Of the calls that are covered.
    calls_per_conversation: Annotated[float, Meta(gt=0, le=1e9)] | UnsetType = UNSET
    # Studies that are stored with it keep it, since their approval codes cover it.
    version: Literal[2] | UnsetType = UNSET
    only_agent: Text | UnsetType = UNSET  # whom a winning policy is for
    prose_percent: Annotated[float, Meta(ge=0, le=100)] | UnsetType = UNSET  # of the logged replies
    shipped: PolicySettings | UnsetType = UNSET  # needs no study, and stays in a winning policy
    had_a_policy: bool | UnsetType = UNSET  # that needed a study, outside any rollout

    def __post_init__(self) -> None:
        if self.method not in LOG_GRADERS:
            choices = ", ".join(f'"{name}"' for name in LOG_GRADERS)
            raise ValueError(f"`method` must be one of {choices}")
        if self.shipped and self.shipped != self.shipped.only(UNDER_EVERY_ARM):
            raise ValueError("`shipped` holds only `cache` and `tool_order`. Test others in an arm")


def grader_of(traffic: Traffic | None) -> Grader:
    return LOG_GRADERS[traffic.method] if traffic else ANSWERS


class Settings(Closed, frozen=True):
    id: Slug
    tasks: Text
    model: Model
    task_count: Annotated[int, Meta(ge=1, le=MAX_TASKS)] | None = None
    formats: tuple[Text, ...] | None = None
    arms: dict[str, PolicySettings] = {}
    baseline: Text | None = None
    models: Annotated[tuple[NamedModel, ...], Meta(max_length=MAX_MODELS)] = ()
    system: str | None = None
    sender: Literal["harness", "model"] = "harness"
    sender_brief: str = ""
    sender_output_tokens: Positive | None = None
    contract: str = "schema"
    teaching: Teaching = "primer"
    capsule: Text | None = None
    repetitions: Annotated[int, Meta(ge=1, le=1000)] = 1
    seed: int = 0
    constrained_output: bool | Literal["json"] = False
    accept: tuple[Text, ...] = ()
    replies: Literal["json", "own-format"] = "json"
    route: Literal["fixed", "adaptive"] = "fixed"
    fallback: Fallback | None = None
    sealed: bool = False
    show_tools: bool = False
    objective: Objective | None = None  # money, where there are prices
    stop: Stopping = "never"
    currency: Annotated[str, Meta(pattern=r"^[A-Z]{3}\Z")] = "USD"
    columns: Columns = Columns()
    scoring: Scoring = Scoring()
    limits: Limits = Limits()
    traffic: Traffic | None = None
    operator: Operator | None = None
    lab: Lab | None = None
    hops: Annotated[tuple[HopSettings, ...], Meta(max_length=MAX_HOPS)] = ()
    guard_tasks: Text | None = None
    other_models: Annotated[dict[str, Model], Meta(max_length=MAX_OTHER_MODELS)] = {}
    prices: dict[str, Prices] = {}  # of the models that arms name
    judge: Model | None = None

    @property
    def grader(self) -> Grader:
        return grader_of(self.traffic)

    @property
    def decides_across_models(self) -> bool:
        return "@" in (self.baseline or "")

    @property
    def tries_a_model(self) -> bool:
        return any(each.model for arm in self.arms.values() for each in arm.each())

    @property
    def has_built_in_tasks(self) -> bool:
        return self.tasks.startswith("builtin:")

    def receivers(self) -> tuple[Model, ...]:
        named = [
            Model(**{name: getattr(each, name) for name in Model.__struct_fields__})
            for each in self.models
        ]
        return tuple([hop.model for hop in self.hops] or named or [self.model])
