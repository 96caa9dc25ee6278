"""What an operator reads before approving."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from decimal import ROUND_CEILING

from urusilla_core.analysis.preflight.summary import SHOWS_NOTHING, Preflight
from urusilla_core.base.canonical import clip
from urusilla_core.base.intervals import MOST_RISK
from urusilla_core.formats.registry import LAB_BASELINES, NO_FACTS
from urusilla_core.reporting.blocks import (
    Block,
    Card,
    Facts,
    Next,
    Quote,
    Section,
    Table,
    Text,
    texts,
)
from urusilla_core.reporting.renderers.terminal import room_for
from urusilla_core.reporting.text import as_shown, counted, in_currency, listed, number, roughly
from urusilla_core.reporting.views.changes import describe, sentence
from urusilla_core.reporting.views.findings.explanations import (
    TEACHING_KEY,
    accepted_fall,
    arm_label,
    ceilings,
)
from urusilla_core.study.grading.graders import GRADERS
from urusilla_core.study.receipt import Receipt

_WHOLE, _START, _END, _AROUND = 1200, 400, 300, 120  # characters
_MOST_PLACES, _RARE, _MOST_ARMS = 3, 3, 4
_WORD = re.compile(r"\w+")


def receipt_facts(receipt: Receipt) -> dict[str, str]:
    """All that an approval rests on."""
    models: dict[str, dict[str, None]] = {}
    for each in receipt.endpoints:
        key = f"key from ${each.api_key_env}" if each.api_key_env else "no API key is sent"
        models.setdefault(f"{each.base_url} ({key})", {})[each.model] = None
    worst = f"{counted(receipt.max_calls, 'call')}, {receipt.worst_case_tokens:,} tokens"
    if receipt.worst_case_cost:
        cost = as_shown(receipt.worst_case_cost, ROUND_CEILING)
        worst = f"{in_currency(cost, receipt.currency)}, {worst}"
    tools = "None is offered, and no tool can run."
    if receipt.tools_shown:
        tools = f"The model is offered {len(receipt.tools_shown):,} of yours. No tool can run."
    limits = ceilings(receipt.terms, receipt.currency)
    facts = {
        "Calls go to": "; ".join(f"{', '.join(own)} at {place}" for place, own in models.items()),
        "Worst case": f"{worst}, if all retries are used and all replies are as long as allowed",
        **limits,
        "Ceiling": limits["Ceiling"] or "None. To cap the spending, see [limits] in study.toml.",
        "Tools": tools,
        "Teaching": "capsule (unsigned), which is Urusilla's specification"
        if receipt.teaching == "capsule"
        else "",
    }
    return {label: value for label, value in facts.items() if value}


def next_step(summary: Preflight, folder: str) -> Next:
    adapter = min(summary.new_calls, key=summary.new_calls.__getitem__, default=None)
    command = f"run {shlex.quote(folder)} --adapter {adapter or 'autogen'}"
    first = f"To send the calls with your installed {adapter} framework"
    if not adapter:
        first = "Install urusilla-autogen, and run"
    return Next(f"Nothing was sent. {first}", f"{command} --approve {summary.approval_code}")


def blocks(summary: Preflight, folder: str) -> list[Block]:
    grader = GRADERS[summary.scored_by]
    sample = counted(summary.tasks, "task")
    if grader.replays_calls:
        sample += f" (logged calls from {counted(summary.conversations, 'conversation')})"
    screen: list[Block] = [
        Text(_lead(summary), "lead"),
        Text(_purpose(summary, sample)),
        Facts(_arms(summary)),
        Card("approval", [Facts(receipt_facts(summary) | _outlook(summary))]),
    ]
    post = summary.preregistration and f"Post {folder}/{summary.preregistration} before you run."
    # What an arm leaves out stands beside its prompt.
    doubts = [f"Warning: {each}" for each in summary.warnings if " arm is lossy: " not in each]
    notes = texts([*filter(None, [post]), *doubts], "warning")
    notes += texts(f"Since the last run: {change}." for change in summary.changes)

    def closing(left_out: int) -> list[Block]:
        more = f"{counted(left_out, 'more note')}, " if left_out else ""
        return [
            Text(f"`--details` shows {more}what the model will see, and the estimates.", "note"),
            Card("approval", [Text(f"Approval code: {summary.approval_code}", "lead")]),
            next_step(summary, folder),
        ]

    room = room_for(notes, beside=[*screen, *closing(len(notes))])
    seen = f"What the model sees for {grader.wording.sample} (plan.json holds all of it)"
    estimated = f"Input tokens, estimated with {summary.tokenizer or 'no tokenizer'}"
    plan = {"Plan": summary.plan_sha256, "Tools": listed(summary.tools_shown, 100) or "none"}
    return [
        *screen,
        *notes[:room],
        *closing(len(notes) - room),
        Section("More notes", notes[room:]),
        Section(seen, list(_prompts(summary))),
        Section(estimated, list(_estimates(summary))),
        Section(f"What {sample} can show about success", list(_reach(summary))),
        Section("", [Facts(plan)]),
    ]


def _lead(summary: Preflight) -> str:
    ready = f"Study {summary.study} is ready for your approval."
    if summary.likely_tokens is None:
        return ready
    likely = f"{roughly(summary.likely_tokens)} tokens"
    causes = []
    if summary.likely_cost:
        likely = f"{in_currency(summary.likely_cost, summary.currency)} ({likely})"
        causes.append("the provider caches")
    if summary.stop == "early":
        causes.append("the study can stop early")
    less = f", or less if {' or '.join(causes)}" if causes else ""
    return f"{ready} It should cost about {likely}{less}."


def _purpose(summary: Preflight, sample: str) -> str:
    times = f" {summary.repetitions} times" if summary.repetitions > 1 else ""
    hops = f", through the hops {listed(summary.hops)}" if summary.hops else ""
    return (
        f"It sends {sample}{times} in {len(summary.arms)} versions, called arms{hops}, to find the "
        f"cheapest that succeeds as often as the baseline. {GRADERS[summary.scored_by].meaning}"
    ).strip()


def _arms(summary: Preflight) -> dict[str, str]:
    roles: dict[str, list[str]] = {"Baseline": [], "Tries": [], "Checks": []}
    for name, arm in {name.partition("@")[0]: arm for name, arm in summary.arms.items()}.items():
        role = "Checks" if arm.format == NO_FACTS else "Tries"
        words = f"{sentence(describe(arm.policy))} ({name})" if arm.policy else name
        roles["Baseline" if name == summary.baseline else role].append(words)
    has_several_models = len(summary.endpoints) > 1 and summary.baseline in summary.arms
    if GRADERS[summary.scored_by].replays_calls and has_several_models:
        roles["Baseline"][0] += ", each call to its logged model"
    tried = roles["Tries"]
    if len(tried) > _MOST_ARMS + 1:
        tried[_MOST_ARMS:] = [f"and {len(tried) - _MOST_ARMS} more"]
    roles["Checks"] = [
        f"{each}. If this still succeeds, the tasks cannot detect harm." for each in roles["Checks"]
    ]
    facts = {role: "; ".join(names) for role, names in roles.items() if names}
    if summary.judge:
        facts["Judge"] = f"{summary.judge} compares replies in prose, if it passes a test first."
    if summary.guard_tasks:
        facts["Extra"] = f"{counted(summary.guard_tasks, 'more task')}, to test rare tools."
    return facts


def _outlook(summary: Preflight) -> dict[str, str]:
    facts = {}
    counts = {name: counted(n, "call") for name, n in summary.new_calls.items()}
    if len(set(counts.values())) > 1:
        counts = {name: f"{calls} through {name}" for name, calls in counts.items()}
    if counts:
        reused = ". The costs above include calls already paid for" if summary.changes else ""
        facts["To send"] = f"{', or '.join(dict.fromkeys(counts.values()))}, if none fails{reused}"
        if summary.shared_calls:
            facts["To send"] += ". A request that equals the baseline's is sent only once."
    loss, margin = summary.smallest_loss_points, summary.success_margin_points
    if loss >= SHOWS_NOTHING and loss > margin:
        sample = counted(summary.tasks, "task")
        if summary.conversations < summary.tasks:
            sample = counted(summary.conversations, "conversation")
        needed = summary.reach[0].tasks_for_switch_with_risk
        facts["How sure"] = (
            f"{sample} can show nothing about success, only what each arm costs. Advising a "
            f"switch takes {f'at least {needed:,}' if needed else 'far more'} tasks."
        )
    elif summary.stop != "early" or loss <= margin:  # or a warning says so
        facts["How sure"] = (
            f"At best, it shows that the success rate falls by no more than {loss:.1f} percentage "
            f"points. {accepted_fall(margin)}"
            + (" To show that, add tasks." if loss > margin else "")
        )
    # Whoever studies a log wants a policy, and has no use for the Lab.
    if not GRADERS[summary.scored_by].replays_calls:
        facts["Lab record"] = _lab_record(summary.lab_record_needs)
    return facts


def _lab_record(needs: list[str]) -> str:
    if not needs:
        return "The run will convert to a record for Urusilla's Interop Lab."
    return f"The run will not convert to one. For that, study.toml needs {listed(needs)}."


def _prompts(summary: Preflight) -> Iterator[Block]:
    if summary.system:
        yield Text("  system message, in every arm")
        yield Quote(clip(summary.system, _WHOLE))
    questions = [arm.first_prompt.get("message", "") for arm in summary.arms.values()]
    # Every model gets the same prompts.
    for name, arm in {name.partition("@")[0]: arm for name, arm in summary.arms.items()}.items():
        if arm.first_sender_prompt:
            yield Text(f"  {name}'s sender")
            yield Quote(clip(arm.first_sender_prompt, 4 * _WHOLE))
        taught = ", after its teaching" if arm.first_prompt_taught else ""
        lossy = f". It leaves out {listed(arm.leaves_out)}" if arm.leaves_out else ""
        yield Text(f"  {arm_label(name, arm.format)}{taught}{lossy}")
        yield Quote("\n".join(excerpt(part, questions) for part in arm.first_prompt.values()))
    if any(arm.first_prompt_taught for arm in summary.arms.values()):
        yield Text(TEACHING_KEY, "note")


def _estimates(summary: Preflight) -> Iterator[Block]:
    figures = {
        "System": "system_tokens",
        "Tools": "tool_tokens",
        "Teaching": "teaching_tokens",
        "Mean message": "message_tokens",
        "Contract": "contract_tokens",
        "Whole study": "input_tokens",
    }
    if not summary.tools_shown:
        del figures["Tools"]
    yield Table(
        ["Arm", *figures],
        [
            [name, *(number(getattr(arm, field)) for field in figures.values())]
            for name, arm in summary.arms.items()
        ],
    )
    for outlook in summary.comparisons.values():
        if (
            outlook.tokens_per_message is not None
            and summary.arms[outlook.candidate].teaching_tokens
        ):
            pays = f"pays off after {outlook.break_even_messages or 0:,} messages"
            yield Text(
                f"{outlook.candidate} against {outlook.baseline}: "
                f"{outlook.tokens_per_message:+,.1f} tokens a message, so teaching "
                f"{pays if outlook.pays_off else 'never pays off'}."
            )
    for hop, saving in summary.predicted_saving_percent.items():
        yield Text(f"Hop {hop}: adopting is predicted to save {saving:+,.1f}%, gates included.")
    if set(summary.routes) & set(LAB_BASELINES):
        routes = ", ".join(f"{count} as {name}" for name, count in summary.routes.items())
        yield Text(f"The adaptive route sends the Urusilla arm's tasks: {routes}.")


def _reach(summary: Preflight) -> Iterator[Block]:
    def tasks(count: int | None) -> str:
        return f"{count:,}" if count else "too many"

    yield Table(
        [
            "If both arms succeed",
            "Loss not ruled out",
            f"Tasks to rule out {100 * MOST_RISK:g} points",
            f"To rule out {summary.success_margin_points:g} (your margin)",
        ],
        [
            [
                f"{each.success_percent}% of the time",
                f"{-each.success_points_at_worst:.1f} points",
                tasks(each.tasks_for_switch_with_risk),
                tasks(each.tasks_for_switch),
            ]
            for each in summary.reach
        ],
    )
    yield Text(
        f"A cheaper arm is advised with a stated risk at {100 * MOST_RISK:g} points, and outright "
        "at your margin. These counts get there four times in five, if the arms fail on unrelated "
        "tasks.",
        "note",
    )


def excerpt(text: str, prompts: list[str]) -> str:
    """Shortens a prompt, and keeps what the question at the end of `prompts` asks about."""
    if len(text) <= _WHOLE:
        return text
    counts = Counter(_WORD.findall(text))
    endings = (each.rstrip().rpartition("\n")[2][-_END:] for each in prompts)
    # A question names its row by a word that the data seldom holds.
    asked = {word for each in endings for word in _WORD.findall(each) if 1 < counts[word] <= _RARE}
    hidden = (each for each in _WORD.finditer(text, _START, len(text) - _END) if each[0] in asked)
    places = sorted(hidden, key=lambda each: (counts[each[0]], -len(each[0])))[:_MOST_PLACES]
    spans = [(each.start() - _AROUND, each.end() + _AROUND) for each in places]
    shown, at = text[:_START], _START
    for start, end in sorted([*spans, (len(text) - _END, len(text))]):
        if start > at:
            shown += f" [{start - at:,} characters not shown] "
        shown, at = shown + text[max(start, at) : max(end, at)], max(end, at)
    return shown
