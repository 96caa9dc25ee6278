"""What a model as sender did: the cost of writing and of reading, and where tasks were lost."""

from collections.abc import Iterator

from urusilla_core.analysis.result import Recommendation, Result, Share
from urusilla_core.reporting.text import counted, in_currency, listed

_READINGS = {
    "faithful": "faithful",
    "broke-format": "in a broken format",
    "changed-facts": "with facts lost or changed",
    "not-judged": "that could not be judged",
}
_FAULTS = ("broke-format", "changed-facts")
PLACES = {
    "sender-format": "after the sender broke the format",
    "sender-facts": "after the sender lost or changed facts",
    "receiver": "because the receiver misread a faithful message or answered it in the wrong shape",
    "unknown": "after a message that could not be judged",
}


def sender_warnings(result: Result, advice: Recommendation) -> Iterator[str]:
    """What would make the decision rest on something other than the format."""
    named = result.arms[advice.arm].sender if advice.arm else None
    if named and advice.arm != advice.baseline:
        faulty = {key: named.messages[key] for key in _FAULTS if key in named.messages}
        if faulty:
            yield (
                f"Of {advice.arm}'s {counted(sum(named.messages.values()), 'message')}, the sender "
                f"wrote {_counts(faulty, _READINGS)}. That may account for the saving."
            )
    for name in (advice.baseline, *advice.candidates):
        if (sender := result.arms[name].sender) and sender.cut_off:
            yield (
                f"`sender_output_tokens` cut off {sender.cut_off:,} of {name}'s messages. Raise it "
                "to give that format a fair test."
            )


def sender_lines(result: Result) -> Iterator[str]:
    def spent(share: Share) -> str:
        if share.tokens is None:
            return "an unknown number of tokens"
        cost = f" ({in_currency(share.cost, result.currency)})" if share.cost else ""
        return f"{share.tokens:,} tokens{cost}"

    for name, arm in result.arms.items():
        if not (sender := arm.sender):
            continue
        line = f"{name}: writing took {spent(sender.writing)}, and reading {spent(sender.reading)}."
        if sender.messages:
            line += f" Messages: {_counts(sender.messages, _READINGS)}."
        if sender.lost_at:
            line += f" Trials lost: {_counts(sender.lost_at, PLACES)}."
        if sender.cut_off:
            line += f" `sender_output_tokens` cut off {counted(sender.cut_off, 'message')}."
        yield line


def _counts(counts: dict[str, int], names: dict[str, str]) -> str:
    return listed([f"{counts[key]:,} {words}" for key, words in names.items() if key in counts])
