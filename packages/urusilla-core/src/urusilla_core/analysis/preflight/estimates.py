"""What the frozen inputs imply before anything is spent."""

import math
from collections import Counter
from decimal import Decimal
from itertools import product

from msgspec.structs import replace

from urusilla_core.analysis import projection
from urusilla_core.analysis.decision import sample_size, stopping
from urusilla_core.analysis.decision.standing import TaskRecord, Weighing
from urusilla_core.analysis.decision.statistics import typical_size
from urusilla_core.analysis.preflight.summary import ArmEstimate, Outlook, Reach
from urusilla_core.base import canonical, tokens
from urusilla_core.base.errors import InputError
from urusilla_core.base.intervals import MOST_RISK
from urusilla_core.chat.billing import Bill
from urusilla_core.chat.profiles import profile
from urusilla_core.runtime.policy.caching.marks import own_marks
from urusilla_core.study import judging, prompts
from urusilla_core.study.bounds import Spend
from urusilla_core.study.plan import LOOKS, SEPARATOR, Arm, Plan, PlannedTask
from urusilla_core.study.settings.tables import Model

# Other tokenizers count more than o200k_base: SmolLM2 counts the Capsule 15% higher.
_TOKENIZER_HEADROOM = 1.25
_JUDGES_ANSWER = 40  # tokens
_SENDER = "the sender"
_SUCCESS_RATES = (1, 0.98, 0.9, 0.7)


def _weighing(plan: Plan) -> Weighing:
    plain = Weighing(plan.scoring.success_margin / 100, max(len(plan.contests()[0].candidates), 1))
    return stopping.at_look(plain, len(LOOKS)) if plan.rules.stop == "early" else plain


def smallest_loss(plan: Plan) -> float:
    """In points: the worst case that is left if a candidate never differs from the baseline."""
    flawless = [TaskRecord(1, size, size, tasks=size) for size in Counter(plan.units()).values()]
    return round(-100 * _weighing(plan).weigh(flawless, flawless).success_at_worst, 1)


def reach(plan: Plan) -> list[Reach]:
    """What this many tasks can show about a candidate that is as successful as the baseline."""
    weighing = _weighing(plan)
    margin, tests = weighing.margin, weighing.tests
    # At temperature 0 a repetition gives the same reply, and adds nothing.
    repetitions = plan.repetitions if all(model.temperature != 0 for model in plan.models) else 1
    found = []
    size = typical_size(list(Counter(plan.units()).values()))  # of a conversation, in tasks
    units = max(round(len(plan.tasks) / size), 1)

    least = -smallest_loss(plan) if plan.rules.stop == "early" else 0

    def tasks_for(disagreement: float, loss: float) -> int | None:
        needed = sample_size.tasks_for_success(disagreement, loss, tests)
        if_flawless = sample_size.tasks_for_exact_bound(loss, weighing.flawless_tests or tests)
        tasks = needed and math.ceil(max(needed, if_flawless) * size)
        is_enough = not disagreement and 0 < -least <= 100 * loss  # by the exact figure
        return min(tasks, len(plan.tasks)) if tasks and is_enough else tasks

    for rate in _SUCCESS_RATES:
        # If the arms fail independently.
        disagreement = 2 * rate * (1 - rate) / repetitions / size
        found.append(
            Reach(
                round(100 * rate),
                min(round(100 * sample_size.success_bound(units, disagreement, tests), 1), least),
                tasks_for(disagreement, margin),
                tasks_for(disagreement, max(margin, MOST_RISK)),
            )
        )
    return found


def arm_estimate(plan: Plan, arm: Arm, count: tokens.Counter | None) -> ArmEstimate:
    first, rendering = _previewed(plan), plan.renderings[arm.rendering]
    sample = prompts.task_prompts(plan, first, first.rendering_for(arm))[0].parts
    sent = prompts.whole_task(plan, first, first.rendering_for(arm))
    texts: dict[str, str] = {}
    if plan.grader.replays_calls:
        texts["message"] = _first_difference(first, arm.rendering)
        sample = tuple(part for part in sample if part.kind == "contract")
    shown = ArmEstimate(
        first_prompt=texts | {part.kind: part.text for part in sample if part.kind != "teaching"},
        first_prompt_taught=any(part.kind == "teaching" for each in sent for part in each.parts),
        first_sender_prompt=next(
            (
                SEPARATOR.join(
                    each.text for each in prompts.sender_messages(plan, relay, arm.rendering)
                )
                for relay in prompts.relays(plan, first, arm.rendering)
            ),
            None,
        ),
        format=rendering.format,
        dropped_fields=rendering.drop,
        sent_as_json=rendering.sent_as_json,
        leaves_out=rendering.as_policy().losses(),
        policy=plan.policy_of(arm).without(plan.shipped) if plan.grader.replays_calls else None,
    )
    if count is None:
        return shown
    by_kind: Counter[str] = Counter()
    total = messages = 0
    for task in plan.tasks:
        opening = prompts.task_opening(plan, task, task.rendering_for(arm))
        turns = prompts.task_prompts(plan, task, task.rendering_for(arm))
        total += prompts.input_size(opening, turns, count)
        for relay in prompts.relays(plan, task, arm.rendering):
            total += prompts.size(prompts.sender_messages(plan, relay, arm.rendering), count)
        messages += len(turns)
        if definitions := prompts.tools_text(plan.offer(task, task.rendering_for(arm))):
            by_kind["tools"] += count(definitions)
            total += count(definitions)
        for part in (part for message in (*opening, *turns) for part in message.parts):
            by_kind[part.kind] += count(part.text)
    total *= plan.repetitions * (len(plan.models) if plan.is_chain else 1)
    if rendering.is_urusilla:
        for talk in plan.side_talks():
            total += prompts.input_size(prompts.opening(plan), talk.prompts, count)
    return replace(
        shown,
        system_tokens=round(by_kind["system"] / len(plan.tasks)),
        tool_tokens=round(by_kind["tools"] / len(plan.tasks)),
        teaching_tokens=round(by_kind["teaching"] / len(plan.tasks), 1),
        message_tokens=round(by_kind["message"] / messages, 1),
        contract_tokens=round(by_kind["contract"] / len(plan.tasks), 1),
        input_tokens=total,
    )


def likely_spend(plan: Plan, arms: dict[str, ArmEstimate], count: tokens.Counter) -> Spend:
    """Without faults, and with replies as long as the expected ones. No candidate stops early."""
    if plan.traffic:
        return _likely_spend_on_a_log(plan, count)
    replies = sum(count(canonical.minified(t.expected)) for t in plan.turns()) * plan.repetitions
    total = Spend()
    for arm in plan.arms:
        # A control has usually shown its harm by the second look.
        share = LOOKS[1] if plan.rules.stop == "early" and arm.rendering in plan.controls else 1
        read, wrote = (arms[arm.name].input_tokens or 0) * share, replies * share
        prices = plan.models[arm.model].prices
        cost = prices.tariff(float).cost(Bill(read, wrote)) if prices else 0
        total += Spend(0, round(read + wrote), Decimal(cost))
    return total


def _likely_spend_on_a_log(plan: Plan, count: tokens.Counter) -> Spend:
    """Call by call, since each may go to another model, to the judge as well, or nowhere."""

    def call(model: Model, bill: Bill[float], times: float = 1) -> Spend:
        cost = model.prices.tariff(float).cost(bill) if model.prices else 0
        return Spend(0, round((bill.prompt + bill.output) * times), Decimal(cost * times))

    def judged(task: PlannedTask, times: float = 1) -> Spend:
        if not (plan.judge and (text := plan.prose_of(task))):
            return Spend()
        read = prompts.size(judging.messages(plan, task, text), count)
        return call(plan.callees[plan.judge.callee], Bill(read, _JUDGES_ANSWER), times)

    tasks, total = plan.with_guards, Spend()
    for (index, task), arm in product(enumerate(tasks), plan.arms):
        name, times = arm.rendering, float(plan.repetitions if index < len(plan.tasks) else 1)
        if name in plan.controls:
            if index >= len(plan.tasks):  # no control runs a guard task
                continue
            if plan.rules.stop == "early":
                times *= LOOKS[1]
        if name not in task.unchanged:
            read = prompts.task_input_size(plan, task, name, count)
            read += count(prompts.tools_text(plan.offer(task, name)))
            wrote = count(canonical.minified(task.turns[0].expected))
            model, bill = plan.model_for(task, name, arm.model), Bill[float](read, wrote)
            # The marks of a `cache` that is yet to be shipped are priced in, but are not sent.
            if not profile(model.name).cache.needs_marks or own_marks(plan.baseline_request(task)):
                bill = projection.as_in_the_app(plan, task, name, read, wrote)
            total += call(model, bill, times)
            total += judged(task, times)
    return sum(
        (judged(tasks[each.task]) for each in (plan.judge.test if plan.judge else ())), total
    )


def _previewed(plan: Plan) -> PlannedTask:
    """The first task. Of logged calls, the first that the most arms send differently."""

    def versions(task: PlannedTask) -> int:
        sent = [task.history.get(name) for name in (plan.baseline, *plan.candidates)]
        return sum(each not in sent[:index] for index, each in enumerate(sent))

    return max(plan.tasks, key=versions) if plan.grader.replays_calls else plan.tasks[0]


def shared_system(plan: Plan) -> str:
    """The previewed task's system message, if every arm sends the same one."""
    task = _previewed(plan)
    firsts = {prompts.whole_task(plan, task, name)[0][:2] for name in plan.first_order}
    role, parts = firsts.pop()
    return SEPARATOR.join(part.text for part in parts) if role == "system" and not firsts else ""


def _first_difference(task: PlannedTask, name: str) -> str:
    """Of a logged call, the first message that the arms send differently, and any question."""
    versions = zip(*task.history.values(), strict=False)
    index = next((i for i, each in enumerate(versions) if len({m.text for m in each}) > 1), -1)
    said = [part.text for part in task.history[name][index].parts[-1:]]
    return "\n".join(filter(None, [*said, task.turns[0].messages[name]]))


def outlook(arms: dict[str, ArmEstimate], candidate: str, baseline: str) -> Outlook:
    ours, theirs = arms[candidate], arms[baseline]
    if ours.message_tokens is None or theirs.message_tokens is None:
        return Outlook(candidate, baseline)
    difference = ours.message_tokens - theirs.message_tokens
    if difference >= 0:
        return Outlook(candidate, baseline, round(difference, 1), False)
    # Teaching is resent with the history, so m messages cost m*T and save d*m*(m+1)/2.
    break_even = 2 * (ours.teaching_tokens or 0) / -difference
    return Outlook(candidate, baseline, round(difference, 1), True, max(1, math.floor(break_even)))


def check_context(plan: Plan, count: tokens.Counter | None) -> list[str]:
    """Refuse a prompt that cannot fit. Returns warnings about those that might not."""
    measure, opening = count or tokens.pieces, prompts.opening(plan)
    size, replies, name, task_id = max(
        (prompts.size(messages, measure) + measure(tools), len(task.turns), arm.rendering, task.id)
        for task in plan.tasks
        for arm in plan.arms_of(0)
        for messages in [prompts.whole_task(plan, task, task.rendering_for(arm))]
        for tools in [prompts.tools_text(plan.offer(task, arm.rendering))]
    )
    what = f"the {name} arm of task {task_id!r}"
    checks = [(model, size, replies + plan.repairs, what) for model in plan.models]
    if plan.sender:
        size = max(
            (
                prompts.size(prompts.sender_messages(plan, relay, name), measure)
                for task in plan.tasks
                for name in plan.first_order
                for relay in prompts.relays(plan, task, name)
            ),
            default=0,
        )
        what = _SENDER
        checks += [(plan.as_sender(model), size, 1, what) for model in plan.models]
    for talk in plan.side_talks():
        size = prompts.size((*opening, *talk.prompts), measure)
        checks.append((talk.model, size, len(talk.prompts), talk.title))
    return list(dict.fromkeys(warning for each in checks if (warning := _check_fit(plan, *each))))


def _check_fit(plan: Plan, model: Model, size: int, replies: int, what: str) -> str | None:
    limit, output = model.context_tokens, model.max_output_tokens
    if limit is None:
        return (
            "To check that prompts fit, set `context_tokens` in study.toml to the context window."
        )
    if size + output > limit:
        remedy = 'use teaching = "primer"' if plan.teaching == "capsule" else "shorten the task"
        remedy = "lower `sender_output_tokens`" if what == _SENDER else remedy
        raise InputError(
            f"study.toml: {what} needs about {size:,} tokens and {output:,} for the reply, over "
            f"`context_tokens` = {limit:,}. Choose a model with a longer context, or {remedy}."
        )
    if size * _TOKENIZER_HEADROOM + output * replies > limit:
        return f"With long replies or another tokenizer, {what} may not fit the context."
    return None
