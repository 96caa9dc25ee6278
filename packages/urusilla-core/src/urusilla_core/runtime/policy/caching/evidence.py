"""What the planner keeps of earlier calls, beside their hashes: a few sums.

Threads share it without a lock. A lost update only blurs an estimate, and a lock could hang a fork.
"""

from dataclasses import dataclass

# Writes may lose this share of what is sent, reckoned over at least so many calls.
_MOST_LOST, _LEAST_CALLS = 0.015, 150
_MOST_CREDIT = 5  # in calls. More would let a change in the traffic go on losing for long


@dataclass(slots=True)
class Rate:
    """The share of some text that turned out well. Recent trials weigh most."""

    good: float = 0
    tried: float = 0
    trials: float = 0

    def fade(self, factor: float) -> None:
        self.good, self.tried, self.trials = (
            factor * each for each in (self.good, self.tried, self.trials)
        )

    def add_trial(self, size: float) -> None:
        self.tried += size
        self.trials += 1

    def estimate(self, prior: float) -> float:
        """The prior counts as two trials."""
        seen = min(self.good / self.tried, 1) if self.tried else 0
        return (seen * self.trials + 2 * prior) / (self.trials + 2)


@dataclass(slots=True)
class Balance:
    """What reads have saved, less what writes have cost, in characters at the plain price."""

    saved: float = 0
    at_stake: float = 0  # in calls that are still on their way
    sent: float = 0
    calls: int = 0

    def count(self, size: float) -> None:
        self.sent += size
        self.calls += 1

    def can_risk(self, loss: float) -> bool:
        allowed = _MOST_LOST * self.sent * max(_LEAST_CALLS / self.calls, 1)
        return self.saved - self.at_stake - loss >= -allowed

    def add(self, saved: float) -> None:
        self.saved = min(self.saved + saved, _MOST_CREDIT * self.sent / self.calls)
