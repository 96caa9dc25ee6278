"""What a model as sender did: the cost of writing and of reading, and where tasks were lost."""

from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.analysis.result import Result, Share
from urusilla_core.findings.summary import amount, counted, listed

_READINGS = {
    "faithful": "faithful",
    "broke-format": "in a broken format",
    "changed-facts": "with facts lost or changed",
    "not-judged": "that could not be judged",
}
PLACES = {
    "sender-format": "after the sender broke the format",
    "sender-facts": "after the sender lost or changed facts",
    "receiver": "because the receiver misread a faithful message or answered it in the wrong shape",
    "unknown": "after a message that could not be judged",
}


def sender_lines(result: Result) -> Iterator[str]:
    def spent(share: Share) -> str:
        if share.tokens is None:
            return "an unknown number of tokens"
        cost = f" ({amount(Decimal(share.cost))} {result.currency})" if share.cost else ""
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
