"""What study.toml may say."""

from decimal import Decimal
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

MAX_TASKS = 200_000
MAX_TURNS = 10
MAX_HOPS = 16

Slug = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,47}\Z")]
Text = Annotated[str, Meta(min_length=1)]
Line = Annotated[str, Meta(min_length=1, max_length=128)]
Paragraph = Annotated[str, Meta(min_length=1, max_length=1000)]
Positive = Annotated[int, Meta(ge=1)]
Teaching = Literal["capsule", "primer", "none"]
Baseline = Literal["raw", "json"]


class Closed(Struct, frozen=True, forbid_unknown_fields=True):
    """A record in which an unknown field is an error."""


def _check_money(**amounts: Decimal | None) -> None:
    for name, amount in amounts.items():
        if amount is not None and not (
            amount.is_finite() and 0 <= amount < 10**9 and amount == round(amount, 9)
        ):
            raise ValueError(f"`{name}` must be an amount from 0 up, with at most 9 decimals")


class Prices(Closed, frozen=True):
    """Per million tokens."""

    input: Decimal
    output: Decimal
    cached_input: Decimal | None = None
    cache_write: Decimal | None = None

    def __post_init__(self) -> None:
        _check_money(**{name: getattr(self, name) for name in self.__struct_fields__})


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


class Ceilings(Closed, frozen=True):
    max_calls: Positive | None = None
    max_tokens: Positive | None = None
    max_cost: Decimal | None = None

    def __post_init__(self) -> None:
        _check_money(max_cost=self.max_cost)


class Limits(Ceilings, frozen=True):
    retries: Annotated[int, Meta(ge=0, le=20)] = 0
    repairs: Annotated[int, Meta(ge=0, le=10)] = 0
    requests_per_minute: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    shared: Text | None = None


class Columns(Closed, frozen=True):
    """A field that is left out takes the column of its own name, and an empty one takes none."""

    id: str | None = None
    instruction: Text | None = None
    facts: str | tuple[Text, ...] | None = None
    expected: Text | None = None
    raw: str | None = None
    answer_schema: str | None = None
    forbidden: str | None = None
    arms: str | dict[str, Text] | None = None
    turns: str | None = None
    expected_pattern: Text | None = None
    numbers: Literal["1,234.5", "1.234,5", "text"] | None = None
    encoding: Text | None = None


class Scoring(Closed, frozen=True):
    unordered_lists: bool = False
    tolerance: Annotated[float, Meta(ge=0, le=1e300)] = 0.0
    ignore_fields: tuple[str, ...] = ()
    forbidden: tuple[Any, ...] = ()
    success_margin: Annotated[float, Meta(ge=0.001, lt=100)] = 1.0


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


class HopSettings(Closed, frozen=True):
    id: Slug
    model: Model


class Settings(Closed, frozen=True):
    id: Slug
    tasks: Text
    model: Model
    task_count: Annotated[int, Meta(ge=1, le=MAX_TASKS)] | None = None
    teaching: Teaching = "primer"
    capsule: Text | None = None
    repetitions: Annotated[int, Meta(ge=1, le=1000)] = 1
    seed: int = 0
    constrained_output: bool = False
    replies: Literal["json", "own-format"] = "json"
    route: Literal["fixed", "adaptive"] = "fixed"
    fallback: Baseline | None = None
    sealed: bool = False
    currency: Annotated[str, Meta(pattern=r"^[A-Z]{3}\Z")] = "USD"
    columns: Columns = Columns()
    scoring: Scoring = Scoring()
    limits: Limits = Limits()
    operator: Operator | None = None
    lab: Lab | None = None
    hops: Annotated[tuple[HopSettings, ...], Meta(max_length=MAX_HOPS)] = ()
