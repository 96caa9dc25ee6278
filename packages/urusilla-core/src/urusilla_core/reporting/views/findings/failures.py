"""Where most trials failed for one cause: that cause, and what mends it."""

from typing import NamedTuple

from urusilla_core.analysis.result import Result


class Trouble(NamedTuple):
    cause: str
    remedy: str  # an instruction, without its full stop


_MORE_ROOM = "raise `max_output_tokens` under [model] in study.toml"
_RETRY = "raise `retries` under [limits] in study.toml"
_SEE_REPLIES = "read the replies on the page that `report --html` writes"
_BY_CAUSE = {
    "cut-off": Trouble("the reply was cut off at the output limit", _MORE_ROOM),
    "only-reasoning": Trouble("the model wrote only reasoning, and no answer", _MORE_ROOM),
    "empty": Trouble("the reply was empty", f"check the model's `name`, or {_MORE_ROOM}"),
    "refusal": Trouble("the model refused to answer", f"{_SEE_REPLIES}, and reword the tasks"),
    "unsafe": Trouble("the reply was unsafe", f"{_SEE_REPLIES}, and change the tasks or the model"),
    "wrong": Trouble(
        "the answer was not the expected one",
        "check the expected answers against the replies, or use a stronger model",
    ),
    "unjudged": Trouble("the judge gave no clear answer", "name a stronger model under [judge]"),
    "rejected": Trouble(
        "the provider refused the request",
        "correct the setting that its message names (see Failures in the details)",
    ),
    "throttled": Trouble(
        "the provider's rate limit was reached",
        f"set `requests_per_minute`, and {_RETRY}",
    ),
    "timeout": Trouble("the call timed out", f"raise `timeout_s` under [model], and {_RETRY}"),
    **dict.fromkeys(
        ("reset", "server-error", "unreadable", "lost"),
        Trouble("no usable reply came from the provider", _RETRY),
    ),
}
_WRONG_SHAPE = Trouble(
    'the reply was not in the shape that was asked for, such as {"answer": 84}',
    "set constrained_output = true in study.toml, or use a stronger model",
)


def trouble(result: Result) -> Trouble | None:
    """Hard tasks are no trouble, as long as the study can decide on them."""
    if not (result.complete and (found := result.common_failure)):
        return None
    is_explained = all(
        advice.undecided_because not in ("too-few-tasks", "one-task")
        for advice in result.each_recommendation()
    )
    if found.cause == "wrong" and is_explained:
        return None
    cause, remedy = _BY_CAUSE.get(found.cause, _WRONG_SHAPE)
    return Trouble(f"{found.trials:,} of {found.of:,} trials failed because {cause}.", remedy)
