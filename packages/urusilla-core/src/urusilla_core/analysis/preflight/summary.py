"""The shape of `preflight --json`: the receipt, and what follows from the plan."""

from msgspec import field

from urusilla_core.base.files import Closed
from urusilla_core.runtime.policy.settings import PolicySettings
from urusilla_core.study.receipt import Receipt

PREFLIGHT_FORMAT = "urusilla-lab-preflight/1"
SHOWS_NOTHING = 50  # points of success: a study that cannot rule out so large a loss


class ArmEstimate(Closed, frozen=True, kw_only=True):
    """Token counts are None where no tokenizer is cached."""

    first_prompt: dict[str, str]
    first_prompt_taught: bool
    first_sender_prompt: str | None = None
    format: str
    dropped_fields: tuple[str, ...]
    sent_as_json: int
    leaves_out: list[str]
    policy: PolicySettings | None = None  # that would apply it in an app
    system_tokens: int | None = None
    tool_tokens: int | None = None
    teaching_tokens: float | None = None
    message_tokens: float | None = None
    contract_tokens: float | None = None
    input_tokens: int | None = None


class Outlook(Closed, frozen=True):
    """A candidate's difference per message, and when its teaching would pay off on one agent."""

    candidate: str
    baseline: str
    tokens_per_message: float | None = None
    pays_off: bool | None = None
    break_even_messages: int | None = None


class Reach(Closed, frozen=True):
    """At one success rate. A number of tasks is None where it is more than a study can hold."""

    success_percent: int
    success_points_at_worst: float  # that this study would typically end on
    tasks_for_switch: int | None
    tasks_for_switch_with_risk: int | None


class Preflight(Receipt, frozen=True, kw_only=True, omit_defaults=False):
    tasks: int
    conversations: int  # that the tasks come from; a task of none counts as one
    repetitions: int
    hops: list[str] = field(default_factory=list)
    predicted_saving_percent: dict[str, float] = field(default_factory=dict)
    system: str  # as the first task is sent it, where all arms send the same
    tokenizer: str | None
    baseline: str
    scored_by: str
    arms: dict[str, ArmEstimate]
    routes: dict[str, int]
    comparisons: dict[str, Outlook]
    success_margin_points: float
    reach: list[Reach]
    smallest_loss_points: float  # that it could rule out, if the arms never differed
    stop: str
    likely_tokens: int | None
    likely_cost: str | None
    new_calls: dict[str, int]  # by adapter: what a run without faults or repairs would send
    changes: list[str]  # since the latest run
    shared_calls: int = 0  # that an arm would send as the baseline does, and so does not send
    guard_tasks: int = 0
    judge: str | None = None  # its model
    prose_percent: float | None = None  # of the logged replies
    lab_record_needs: list[str] = field(default_factory=list)  # empty if the run will convert
    preregistration: str | None = None
    warnings: list[str]
