"""Things seen in a run that should make a reader doubt its comparisons."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal

from urusilla_core.analysis.arms import throttled
from urusilla_core.analysis.result import ArmResult
from urusilla_core.base import tokens
from urusilla_core.running.journal.index import JournalIndex
from urusilla_core.running.scripts.replay import RunState
from urusilla_core.study import prompts
from urusilla_core.study.plan import Plan, money

# Tokenizers differ by tens of percent, mostly upwards. Far below our count, text went missing.
_CUT_SHARE = 0.6
_CUT_TOKENS = 50
_COST_SLACK = Decimal("0.05")


def call_flags(plan: Plan, state: RunState) -> Iterator[str]:
    for receiver in state.receivers:
        served: dict[int, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        cut: Counter[str] = Counter()
        over = 0
        for job in receiver.jobs():
            for step in job.steps:
                for attempt in step.attempts:
                    if attempt.settled and attempt.settled.served_model:
                        served[attempt.call.receiver][attempt.settled.served_model].add(job.arm)
                    if not (attempt.bill and attempt.bill.prompt):
                        continue
                    over += attempt.bill.total > attempt.call.reserved_tokens
                    if attempt.call.estimate:
                        ours = sum(attempt.call.estimate.values())
                    else:
                        sent = (m for m in step.ask.context if m.role != "system")
                        ours = prompts.size((*sent, step.ask.prompt), tokens.pieces)
                    if attempt.bill.prompt < min(ours * _CUT_SHARE, ours - _CUT_TOKENS):
                        cut[job.arm] += 1
        where = f"Hop {receiver.hop_id}: " if receiver.hop_id else ""
        for arms in (each for each in served.values() if len(each) > 1):
            names = "; ".join(f"{n} ({', '.join(sorted(arms[n]))})" for n in sorted(arms)[:5])
            yield f"{where}The served model name changed, so the arms may not be matched: {names}."
        for arm in (each.name for each in plan.arms):
            if cut[arm]:
                yield (
                    f"{where}The provider may have truncated the prompt in {cut[arm]} {arm} "
                    f"call(s): it counted under {_CUT_SHARE:.0%} of the tokens that we sent."
                )
        if lost := sum(map(throttled, receiver.trials())):
            yield (
                f"{where}A rate limit ended {lost} trial(s), which count as failures. Set "
                "`retries` or `requests_per_minute` under [limits], or lower the concurrency."
            )
        if over:
            yield f"{where}The provider billed {over} call(s) above their reservation."


def cost_flags(plan: Plan, arms: dict[str, ArmResult]) -> Iterator[str]:
    costs = [(arm.provider_cost, arm.cost) for arm in arms.values()]
    known = [(Decimal(theirs), Decimal(ours)) for theirs, ours in costs if theirs and ours]
    theirs, ours = (sum((pair[side] for pair in known), Decimal(0)) for side in (0, 1))
    if plan.currency == "USD" and abs(theirs - ours) > _COST_SLACK * ours:
        yield (
            f"The provider says that it charged {money(theirs)} USD, and your prices give "
            f"{money(ours)}. Amounts and ceilings here use your prices: check them."
        )


def journal_flags(journal: JournalIndex) -> Iterator[str]:
    starts = [start for _, start in journal.starts]
    if len({start.terms for start in starts}) > 1:
        yield "The ceilings or the pace were changed, and approved again, during the run."
    if missing := sum(start.missing_entries for start in starts):
        yield (
            f"On resuming, the journal was {missing} entries shorter than when last staged. "
            "Whatever those entries cost is not in the ledger."
        )
    if any(start.clients != starts[0].clients for start in starts):
        yield "The run was resumed with other clients than it began with."
