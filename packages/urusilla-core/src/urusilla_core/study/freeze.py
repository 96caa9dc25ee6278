"""Builds the plan from a study's inputs. The same files give the same plan on any machine."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from urusilla_core.base import canonical, tokens
from urusilla_core.base.errors import InputError
from urusilla_core.formats.base import (
    CannotCarry,
    Format,
    Position,
    facts_then_instruction,
    without_fields,
)
from urusilla_core.formats.registry import LAB_BASELINES, LAB_FORMATS
from urusilla_core.study import controls, judging, prompts, senders
from urusilla_core.study.arms import ChosenArms, choose_arms
from urusilla_core.study.grading import answers, contract, criteria, fairness, inference, prose
from urusilla_core.study.histories import Histories, RenderedCall
from urusilla_core.study.inputs import Inputs, without_defaults
from urusilla_core.study.plan import (
    PLAN_FORMAT,
    Contract,
    Plan,
    PlannedTask,
    PlannedTurn,
    Rules,
)
from urusilla_core.study.settings.tables import Model, Objective, Settings
from urusilla_core.study.tasks.task import Brief, Task, Turn

_DIGESTED_SCORING = (
    *("text", "unordered_lists", "tolerance", "ignore_fields", "forbidden", "success_margin"),
)


class Frozen(NamedTuple):
    plan: Plan
    doubts: dict[str, list[str]]  # about fairness, by task


def freeze(inputs: Inputs) -> Frozen:
    """Render every arm of every task, and refuse the study unless they are matched."""
    settings, chosen = inputs.settings, choose_arms(inputs)
    _check_settings_are_used(inputs)
    planner = _TaskPlanner(settings, chosen, inputs.task_set.with_guards)
    guards = tuple(planner.plan(task) for task in inputs.task_set.guards)
    planner.histories.left_unchanged.clear()
    tasks = tuple(planner.plan(task) for task in inputs.task_set.tasks)
    shapes = sorted({"json", *(each.reply for each in chosen.renderings.values())})
    plan = Plan(
        format=PLAN_FORMAT,
        id=settings.id,
        rules=_rules(settings),
        inputs_sha256=inputs.sha256(),
        tasks_sha256=_tasks_digest(tasks, list(planner.schemas), settings),
        seed=settings.seed,
        repetitions=settings.repetitions,
        models=settings.receivers(),
        model_ids=tuple(model.id for model in settings.models),
        arms=chosen.arms,
        baseline=chosen.baseline,
        comparisons=chosen.comparisons,
        first_order=tuple(sorted(chosen.names, key=lambda n: canonical.digest([settings.seed, n]))),
        currency=settings.currency,
        terms=inputs.terms,
        retries=settings.limits.retries,
        repairs=settings.limits.repairs,
        replies=settings.replies,
        constrained_output=bool(settings.constrained_output),
        json_mode=settings.constrained_output == "json",
        accepted_tasks=settings.accept,
        sealed=settings.sealed,
        scoring=settings.scoring,
        challenge_id=inputs.task_set.challenge_id,
        traffic=settings.traffic,
        system=(settings.grader.system if settings.system is None else settings.system).strip(),
        repair_text=prompts.REPAIR,
        violation_words=criteria.WORDS,
        teaching=settings.teaching,
        renderings={
            name: replace(
                each,
                sent_as_json=planner.sent_as_json[name],
                left_unchanged=planner.histories.left_unchanged[name],
                offers=tuple(planner.histories.offers[name]),
            )
            for name, each in chosen.renderings.items()
        },
        contracts=tuple(
            Contract(
                schema, {s: prompts.contract_line(schema, s, settings.contract) for s in shapes}
            )
            for schema in planner.schemas
        ),
        tasks=tasks,
        guard_tasks=guards or UNSET,
    )
    plan = _with_other_models(inputs, plan, planner.histories.callees.models)
    if settings.sender == "model":
        plan = senders.with_sender(plan, settings, chosen)
    if routed := next((arm.rendering for arm in plan.arms if arm.routed), None):
        plan = replace(plan, tasks=tuple(_routed(plan, task, routed) for task in tasks))
    return Frozen(plan, planner.doubts)


def _with_other_models(inputs: Inputs, plan: Plan, callees: list[Model]) -> Plan:
    others = tuple(callees[len(plan.models) :])
    if model := inputs.settings.judge:
        if not (judge := judging.judge_for(plan, len(callees))):
            inputs.refuse("no logged reply has prose, so [judge] would never be asked. Remove it.")
        plan, others = replace(plan, judge=judge), (*others, model)
    return replace(plan, other_models=others or UNSET)


def _rules(settings: Settings) -> Rules:
    compares_models = settings.decides_across_models or settings.tries_a_model
    models = [*settings.receivers(), *settings.other_models.values()]
    # The Lab's experiments are about tokens, and a model that costs nothing has no bill to lower.
    has_a_bill = all(each.prices and each.prices.input for each in models) and not settings.lab
    usual: Objective = "money" if has_a_bill and not settings.hops else "tokens"
    return Rules("money" if compares_models else settings.objective or usual, settings.stop)


def _check_settings_are_used(inputs: Inputs) -> None:
    settings, calls = inputs.settings, [task.call for task in inputs.task_set.tasks]
    problem = None
    unused = settings.other_models.keys() - {task.model for task in inputs.task_set.with_guards}
    have_systems = all(call and call.messages[0].role == "system" for call in calls)
    if settings.system and have_systems and settings.grader.replays_calls:
        problem = "`system` would never be sent, since every task has its own system prompt"
    elif settings.show_tools and not any(call and call.tools for call in calls):
        problem = "`show_tools` has nothing to show, since no task has `tools`"
    elif settings.contract != "schema" and settings.grader.reply_shape("json") == "bare":
        problem = "`contract` would never be sent, since these tasks replay your calls as they were"
    elif unused and not settings.task_count:
        problem = f"no task has the `model` {min(unused)!r} of [other_models]"
    if problem:
        inputs.refuse(f"{problem}. Remove that setting.")


def _tasks_digest(tasks: tuple[PlannedTask, ...], schemas: list[str], settings: Settings) -> str:
    """Of named settings, so that one which a later release adds leaves it as it was."""
    scoring = {name: getattr(settings.scoring, name) for name in _DIGESTED_SCORING}
    changed = without_defaults(settings.scoring)
    scoring |= {name: value for name, value in changed.items() if name not in scoring}
    framing = [scoring, settings.system, settings.contract]
    if settings.show_tools:
        framing.append("show_tools")
    digest = hashlib.sha256(msgspec.json.encode([schemas, *framing]))
    for task in tasks:
        digest.update(canonical.dumps([task.fingerprint, task.answer_keys()]).encode())
    return f"sha256:{digest.hexdigest()}"


def _routed(plan: Plan, task: PlannedTask, own: str) -> PlannedTask:
    """A task that is cheapest in the arm's own rendering needs no route."""
    cheapest = min(
        (*LAB_BASELINES, own),
        key=lambda name: prompts.task_input_size(plan, task, name, tokens.pieces),
    )
    return task if cheapest == own else replace(task, route=cheapest)


class _TaskPlanner:
    def __init__(self, settings: Settings, chosen: ChosenArms, tasks: list[Task]) -> None:
        self._settings = settings
        self._chosen = chosen
        self._grader = settings.grader
        self._inferred = inference.infer(
            [turn for task in tasks for turn in task.turns if turn.answer_schema is None]
        )
        blanked = controls.RESULTS
        if self._grader.sends_whole_call:
            blanked = controls.roles_to_blank([task.call for task in tasks if task.call])
        self.histories = Histories(settings, chosen, blanked)
        self._is_built_in = settings.has_built_in_tasks
        self._task_id = ""
        self._has_sender = settings.sender == "model"
        self._accepted = set(settings.accept)
        if unknown := self._accepted - {task.id for task in tasks}:
            raise InputError(f"study.toml: `accept` names {min(unknown)!r}, which is no task's id.")
        self.doubts: dict[str, list[str]] = {}  # by task
        self.schemas: dict[str, int] = {}
        self.sent_as_json: Counter[str] = Counter()

    def plan(self, task: Task) -> PlannedTask:
        self._task_id = task.id
        turns, call, first = [], RenderedCall({}, {}, {}, {}, {}), task.turns[0]
        for index, turn in enumerate(task.turns):
            try:
                if not index and first.brief.call:
                    call = self.histories.render(task, first.brief.call)
                position = Position(f"{self._settings.seed}/{task.id}", index)
                turns.append(self._plan_turn(turn, position))
            except (ValueError, InputError) as error:
                place = f", turn {index + 1}" if len(task.turns) > 1 else ""
                cause = str(error).removesuffix(".")
                raise InputError(f"{task.place}: task {task.id!r}{place}: {cause}.") from None
        fingerprint = canonical.fingerprint(turn.brief.as_json() for turn in task.turns)
        # A question joins a logged call's last message where it can, as some models need.
        ends_in_prompt = False
        if self._grader.replays_calls and (logged := first.brief.call):
            ends_in_prompt = not first.brief.instruction or logged.messages[-1].role == "user"
        audited = call.cache if task.cache else {}
        return PlannedTask(
            task.id,
            fingerprint,
            tuple(turns),
            history=call.history,
            ends_in_prompt=ends_in_prompt,
            is_corrected=first.is_corrected,
            offers=call.offers,
            conversation=task.conversation,
            cached={name: round(1000 * use.read) for name, use in call.cache.items()},
            written={name: round(1000 * use.written) for name, use in audited.items()},
            sizes={name: round(1000 * use.size) for name, use in audited.items() if use.size != 1},
            cached_for_an_hour=tuple(name for name, use in audited.items() if use.is_for_an_hour),
            agent=task.agent,
            has_prose=self._grader.has_prose(first.expected),
            callees=call.callees,
            unchanged=self._unchanged(call.calls) if self._settings.traffic else (),
        )

    def _unchanged(self, calls: dict[str, object]) -> tuple[str, ...]:
        own = self._chosen.baseline
        return tuple(name for name, each in calls.items() if name != own and each == calls[own])

    def _weigh(self, findings: Iterable[fairness.Finding]) -> None:
        if self._task_id in self._accepted:
            return
        for problem, is_certain in findings:
            if is_certain:
                name = canonical.minified(self._task_id)
                raise ValueError(
                    f"{problem}. Correct the task, or if it is fair, set accept = [{name}]"
                )
            self.doubts.setdefault(self._task_id, []).append(problem)

    def _plan_turn(self, turn: Turn, position: Position) -> PlannedTurn:
        names, rules = self._chosen.renderings, self._settings.scoring
        self._grader.check(turn, rules)
        if self._grader.replays_calls:
            messages = dict.fromkeys(names, turn.brief.instruction)
            # The app's own schema is sent, whatever it gives away.
            schema = self._inferred_for(turn) or canonical.minified(turn.answer_schema)
        else:
            messages = {name: self._message(turn, name, position) for name in names}
            authored = turn.answer_schema or {}
            schema = self._inferred_for(turn) or contract.authored(authored, turn.expected)
            if not self._is_built_in:
                self._weigh(fairness.check_task(turn))
        known = self._grader.known_texts(turn)
        planned = PlannedTurn(
            messages=messages,
            contract=self.schemas.setdefault(schema, len(self.schemas)),
            expected=turn.expected,
            forbidden=turn.forbidden,
            untyped=turn.untyped,
            unordered=turn.unordered,
            alternatives=turn.alternatives,
            known_words=prose.known_values(known or ()),
            known_numbers=prose.known_numbers(known) if known else None,
            relay=senders.relay_of(turn.brief, position) if self._has_sender else None,
        )
        if answers.is_forbidden(turn.expected, planned, rules):
            raise ValueError("its expected answer is also forbidden; change one of them")
        return planned

    def _inferred_for(self, turn: Turn) -> str | None:
        return self._inferred[frozenset(turn.expected)] if turn.answer_schema is None else None

    def _relayed_message(self, form: Format, brief: Brief, name: str) -> str:
        facts = without_fields(brief.facts, self._chosen.renderings[name].drop)
        try:
            return senders.faultless_message(form, facts, brief.instruction)
        except CannotCarry:
            problem = f"the {name} arm's format cannot carry its facts, so no sender can"
            self._weigh([fairness.Finding(problem)])
            return facts_then_instruction(canonical.minified(facts), brief.instruction)

    def _message(self, turn: Turn, name: str, position: Position) -> str:
        """A format is handed the facts and the instruction alone."""
        brief, rendering = turn.brief, self._chosen.renderings[name]
        form = self._chosen.formats.get(name)
        written = brief.authored.get(rendering.format if form else name)
        if self._has_sender and form and not form.is_control and brief.facts is not None:
            return self._relayed_message(form, brief, name)
        if form is None or (written and rendering.format in LAB_FORMATS and not rendering.drop):
            text = written or ""
            check = fairness.check_rendered if self._is_built_in else fairness.check_written
            self._weigh(check(turn, name, form.content_of(text) if form else text))
            return text
        facts = without_fields(brief.facts, rendering.drop)
        try:
            text = form.message(facts, brief.instruction, position)
        except CannotCarry:
            self.sent_as_json[name] += 1
            return facts_then_instruction(canonical.minified(facts), brief.instruction)
        if form.is_prose:
            told = replace(turn, brief=Brief(brief.instruction, facts))
            self._weigh(fairness.check_rendered(told, name, text))
        return text
