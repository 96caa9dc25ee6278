"""An audit's first screen: what you pay, what to ship, test and avoid, and the next command."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import replace

from urusilla_core.base.canonical import clip, one_line
from urusilla_core.reporting.blocks import Block, Card, Facts, Next, Text, texts
from urusilla_core.reporting.renderers.terminal import room_for
from urusilla_core.reporting.text import counted, dollars, listed, priced_at
from urusilla_core.reporting.views import team_view
from urusilla_core.reporting.views.changes import AS_A_POLICY, describe, sentence
from urusilla_core.runtime.calls import UNNAMED
from urusilla_core.traffic.audit.result import Audit, Gap, MissCause, PolicySaving

PART_NAMES = {
    "system": "system prompts",
    "tools": "tool definitions",
    "history": "earlier messages sent again",
    "payloads": "JSON in new tool results and user messages",
    "prose": "prose in new messages",
    "replies": "replies",
    "reasoning": "reasoning",
    "not_logged": "input that is not logged",
    "fees": "hosted tools and advisors",
}
_GAPS: dict[Gap, str] = {
    "no-output": "the log lacks the output of {}",
    "unanswered": "{} timed out or broke off, and may be billed",
    "media": "the log has no usage for {} with images or files",
    "fee": "we have no price for a hosted tool or a fast tier in {}",
    "definitions": "the log has neither usage nor tool definitions for {}",
}
MISS_CAUSES: dict[MissCause, str] = {
    "no-marks": "the requests do not turn the cache on",
    "system-only": "only the system prompt is marked for the cache",
    "changed-prefix": "the start of the request changes",
    "expired": "the cache expired between calls",
    "unknown": "the provider missed, for no cause that we can see",
}
_WHERE_ELSE = {
    "system": "Test a shorter one with the policy key `system`.",
    "tools": "Give each agent fewer tools, with the policy key `drop_tools`.",
    "history": "Trim or summarise them.",
    "payloads": "Send fewer rows, or fewer fields with the policy key `drop`.",
    "prose": "Only shorter wording would help.",
    "replies": "Ask for shorter ones.",
    "reasoning": "Test a lower effort, with `--try-effort`.",
    "not_logged": "Record the app to see what it is.",
    "fees": "Limit how often they may be used in one call.",
}
_SOME_PRICES = "input=2.5,cached_input=0.25,output=10"
_TEST_IT = "Next, set up the first test on your own logged calls (this sends nothing)"
_NOTHING_TO_TEST = "Next, for every figure"
_NEEDS_TEXT = (
    "This log was recorded without text, so it shows the bill alone. Advice on what to change "
    "needs text: record a sample of your traffic without `--no-text`."
)
_WORTH_SAYING = 0.05  # of the bill
_MOST_WARNINGS, _LONGEST_WARNING = 2, 290


def screen(audit: Audit) -> Card:
    warnings = [*sorted(audit.warnings, key=lambda each: "--price" not in each), *audit.skipped]
    limits = list(_limits(audit))
    room = 1 if len(limits) > 1 else _MOST_WARNINGS
    opening: list[Block] = [
        Text(_what_it_costs(audit), "lead"),
        *texts(limits, "warning"),
        *texts((clip(each, _LONGEST_WARNING) for each in warnings[:room]), "warning"),
    ]
    advice = dict(_advice(audit))
    steps: list[Block] = [Facts(advice, warns_of=["Avoid"])] if advice else []
    if audit.calls_without_text == audit.calls:
        steps.insert(0, Text(_NEEDS_TEXT))
    elif not advice.keys() - {"Avoid", "Yours"}:
        steps.insert(0, Text(_nothing_to_try(audit)))
    more = f"{counted(len(warnings) - room, 'more warning')} and " if warnings[room:] else ""
    note = f"Savings are estimated from {log_names(audit.logs)} alone."
    details = f"`--details` shows {more}every figure."
    outcome = "switch" if audit.advice.ship or audit.advice.test else "undecided"
    closing: list[Block] = [
        Card(outcome, [*steps, Text(note, "note", in_a_terminal=details)]),
        Next(
            audit.next_purpose,
            audit.next_command.removeprefix("urusilla-lab "),
            terminal_only=audit.next_purpose == _NOTHING_TO_TEST,
        ),
    ]
    findings = texts(_where_it_goes(audit), verbatim=True)
    fitting = max(room_for(findings, beside=[*opening, *closing]), 1)
    return Card("verdict", [Card("", [*opening, *findings[:fitting]]), *closing])


def with_next_step(
    audit: Audit, source: list[str], policies: list[str], written: str | None, study: str
) -> Audit:
    """`source` names the logs and how they were read, `written` is the policy file, and `study` a
    folder that does not exist yet.
    """
    flags = None
    if not (step := _before_any_study(audit, source, policies, written)):
        flags = next((each.flags for each in _tests(audit)), None)
        step = Next(_TEST_IT, f"init {study} --from {_joined(source)} {flags}".rstrip())
        if flags is None:
            step = Next(_NOTHING_TO_TEST, f"audit {_joined(source + policies)} --details")
    return replace(audit, next_command=step.command, next_purpose=step.words, next_flags=flags)


def _joined(words: list[str]) -> str:
    return shlex.join(map(one_line, words))


def _before_any_study(
    audit: Audit, source: list[str], policies: list[str], written: str | None
) -> Next | None:
    again = _joined(source + policies)
    if written:
        command = f"record after.jsonl --policy {shlex.quote(written)} -- python app.py"
        return Next("Next, run your app with it", command)
    if _is_rough(audit):
        return Next(
            "Next, download the tokenizer, and then audit again for a closer figure", "fetch"
        )
    if audit.advice.ship:
        return Next(
            f"Next, save the first change {AS_A_POLICY}",
            f"audit {again} --write-policy policy.toml",
        )
    if audit.calls_lacking_definitions and "--tools" not in source:
        return Next("Next, save your tool definitions as JSON", f"audit {again} --tools tools.json")
    if unpriced := _unpriced(audit):
        # A price without a name is for every model, and would overrule those that are known.
        models = [""] if list(audit.models) == [UNNAMED] else [f"{name}:" for name in unpriced]
        prices = shlex.join(word for model in models for word in ("--price", model + _SOME_PRICES))
        words = "Next, with your own dollars per million tokens in place of these"
        return Next(words, f"audit {again} {prices}")
    if audit.calls_without_text == audit.calls:
        return Next("Next, record a sample with its text", "record sample.jsonl -- python app.py")
    return None


def case_for(audit: Audit, name: str) -> str:
    """What one of its policies does, and what that is worth."""
    policy = audit.policies[name]
    return one_line(f"{_words(policy)}. In {listed(audit.logs, 3)} that {_worth(audit, policy)}.")


def log_names(paths: list[str]) -> str:
    """Without their folders, unless those tell them apart."""
    names = [PurePath(each).name or each for each in paths]
    return listed(names if len(set(names)) == len(names) else paths, 2)


def model_names(models: Iterable[str]) -> str:
    return listed([name for name in models if name != UNNAMED], 3)


def _unpriced(audit: Audit) -> list[str]:
    return [name for name, each in audit.models.items() if not each.priced_by]


def _is_estimated(audit: Audit) -> bool:
    """Whether enough of the calls lack the provider's counts for ours to matter."""
    return audit.calls - audit.reported.calls >= _WORTH_SAYING * audit.calls


def _is_rough(audit: Audit) -> bool:
    return _is_estimated(audit) and not audit.tokenizer and audit.calls_without_text < audit.calls


def _what_it_costs(audit: Audit) -> str:
    log = f"{counted(audit.calls, 'call')} in {counted(audit.conversations, 'conversation')}"
    if not (cost := audit.cost):
        return f"{log} sent {audit.input_tokens:,} input tokens, at an unknown cost."
    at_least = "at least " if audit.at_least_because else ""
    if not at_least and _is_estimated(audit):
        at_least = "an estimated "
    prices = f"at {priced_at(each.priced_by for each in audit.models.values())}"
    about = ", ".join(filter(None, [model_names(audit.models), prices]))
    return f"{log} cost {at_least}{dollars(cost.known)} ({about})."


def _limits(audit: Audit) -> Iterator[str]:
    """What the first line's amount leaves out or assumes."""
    if unpriced := _unpriced(audit):
        names = ["calls that name no model" if n == UNNAMED else n for n in unpriced]
        yield f"There is no price for {listed(names, 3)}. Give one with `--price`." + (
            " Until then, every amount and share is of the priced calls alone."
            if audit.cost
            else ""
        )
    if any("system prompts" in each.lacks for each in audit.sources.values()):
        yield "This kind of log lacks the system prompts, so the input is undercounted."
    if _is_rough(audit):
        yield "The log lacks the provider's token counts. Until you run `fetch`, ours are rough."
    if _WORTH_SAYING * audit.calls <= (count := audit.calls_without_text) < audit.calls:
        yield f"Advice needs text, so it leaves out {counted(count, 'call')} recorded without any."
    if audit.applied and audit.applied.is_a_rollout and audit.advice.test:
        yield "Part of this log has a policy, which may be the change below. `compare` judges it."
    if not (cost := audit.cost):
        return
    gaps = audit.at_least_because
    if causes := [
        words.format(counted(gaps[g], "call")) for g, words in _GAPS.items() if g in gaps
    ]:
        yield f"The true bill may be higher: {'; '.join(causes)}."
    is_untimed = 2 * audit.cache.calls_without_times > audit.calls
    if cost.calls_with_projected_cache and cost.without_cache > cost.known * (1 + _WORTH_SAYING):
        lacks = "timestamps or cache counts" if is_untimed else "cache counts"
        yield (
            f"The log has no {lacks}, so this bill assumes that prompt caching worked. Without "
            f"caching it is {dollars(cost.without_cache)}: check your invoice."
        )
    elif is_untimed and (audit.advice.ship or audit.cache.lost):
        yield "The log has no timestamps, so we assume that the cache never expires. Real ones do."


def bill_shares(audit: Audit) -> list[tuple[str, float]]:
    """In percent, the largest first: of the whole bill, or without prices of the input's."""
    shares = audit.input_cost_percent
    if audit.cost and audit.cost.known:
        known = {part: each for part, each in audit.cost.by_part.items() if each is not None}
        shares = {part: 100 * each / audit.cost.known for part, each in known.items()}
    return sorted(shares.items(), key=lambda each: -each[1])


def _where_it_goes(audit: Audit) -> Iterator[str]:
    shares = [
        f"{PART_NAMES[part]} {share:.0f}%" for part, share in bill_shares(audit) if share >= 1
    ]
    bill = "Most goes to" if audit.cost else "With cached tokens at a tenth, most goes to"
    if audit.calls_without_text < audit.calls:
        yield f"{bill}: {', '.join(shares[:4]) or 'nothing that we can count'}."
    yield from team_view.findings(audit)
    if (applied := audit.applied) and audit.cost and applied.cost_saved is not None:
        share = applied.cost_saved / (audit.cost.known + applied.cost_saved or 1)
        verb = "saved" if applied.cost_saved >= 0 else "added"
        yield f"The policy in use {verb} {dollars(abs(applied.cost_saved))} ({abs(share):.0%})."
    elif applied:
        verb = "saved" if applied.input_tokens_saved >= 0 else "added"
        yield f"The policy in use {verb} {abs(applied.input_saving_percent):.0f}% of the input."
    if not (audit.cost and (whole := audit.cost.known)):
        if (share := sum(e.input_cost_percent for e in audit.cache.breaks)) >= 100 * _WORTH_SAYING:
            yield f"Cache misses are up to {share:.0f}% of that, because {_worst_break(audit)}."
        return
    if not _unpriced(audit):  # or the costliest may be one whose cost is unknown
        yield from filter(None, [" ".join(_costliest(audit, whole))])
    if (lost := audit.cache.lost or 0) >= _WORTH_SAYING * whole:
        cause = next(iter(audit.cache.lost_by_cause))
        is_located = cause == "changed-prefix" and audit.cache.breaks
        why = _worst_break(audit) if is_located else MISS_CAUSES[cause]
        yield f"Cache misses cost {dollars(lost)} ({lost / whole:.0%}), mostly because {why}."


def _costliest(audit: Audit, whole: float) -> Iterator[str]:
    if (agent := next(iter(audit.agents))) != UNNAMED and (own := audit.agents[agent].cost):
        yield f"Costliest agent: {agent} ({own.known / whole:.0%})."
    for name, tool in list(audit.tools.items())[:1]:
        share = ((tool.definition_cost or 0) + (tool.result_cost or 0)) / whole
        parts = "definition and results" if tool.is_defined else "results alone"
        yield f"Costliest tool: {name} ({share:.0%}, {parts})."


def the_bill(audit: Audit) -> str:
    """What a share is a share of."""
    return "the priced calls' cost" if _unpriced(audit) else "the bill"


def _worst_break(audit: Audit) -> str:
    worst = audit.cache.breaks[0]
    return f'{worst.cause}, at "{worst.now}"'


def _words(policy: PolicySaving) -> str:
    return sentence(describe(policy.as_policy()))


def _worth(audit: Audit, policy: PolicySaving) -> str:
    """As a share of the whole bill, and beyond what is to be shipped."""
    saved, whole = policy.cost_saved_after_shipping, audit.cost and audit.cost.known
    more = " more" if audit.advice.ship and saved is not None else ""
    saved = policy.cost_saved if saved is None else saved
    if saved is None or not whole:
        share = policy.input_cost_saving_percent
        return f"{'saves' if share >= 0 else 'adds'} {abs(share):.0f}% of the input's cost"
    if saved < 0:
        return f"costs {dollars(-saved)} more ({-saved / whole:.0%} of {the_bill(audit)})"
    return f"saves {dollars(saved)}{more} ({saved / whole:.0%} of {the_bill(audit)})"


def _advice(audit: Audit) -> Iterator[tuple[str, str]]:
    advice = audit.advice
    if advice.ship:
        policy = audit.policies[advice.ship]
        worth = f"{_words(policy)}: {_worth(audit, policy)}"
        if (at_worst := policy.bill_saving_percent_at_worst) is not None:
            worth += f", or {at_worst:z.0f}% if three reads in ten miss"
        yield (
            "Ship now",
            f"{worth}. The model reads the same text, and it stops where it does not pay.",
        )
    if advice.if_nobody_waits:
        policy = audit.policies[advice.if_nobody_waits]
        yield (
            "If nobody waits",
            f"{_words(policy)}: {_worth(audit, policy)}. Replies can take minutes. To use it, put "
            '`service_tier = "flex"` in your policy file.',
        )
    for label, tests in (("Test first", _tests(audit)[:1]), ("Or test", _tests(audit)[1:])):
        if tests:
            yield label, " ".join(each.words + _how_to_choose(audit, each) for each in tests)
    if advice.avoid:
        policy = audit.policies[advice.avoid]
        reason = f"It breaks the prompt cache{', once that is on' if advice.ship else ''}."
        if policy.input_tokens_saved < 0:
            reason = "It takes more tokens."
        yield "Avoid", f"{_words(policy)}: {_worth(audit, policy)}. {reason}"
    yours = [(name, each) for name, each in audit.policies.items() if each.is_yours]
    if yours:
        yield (
            "Yours",
            " ".join(f"{n}, alone, {_worth(audit, each)}." for n, each in yours[:2]),
        )


class _Test(NamedTuple):
    saved: float
    words: str
    flags: str  # with which `init` sets it up


def _tests(audit: Audit) -> list[_Test]:
    """The one that may be worth most comes first."""
    tests = list(_bounded_savings(audit))
    if audit.advice.test:
        policy = audit.policies[audit.advice.test]
        risk = "It changes what the model reads."
        if policy.leaves_out:
            risk = f"It leaves out {listed(policy.leaves_out, 2)}."
        words = f"{_words(policy)}: {_worth(audit, policy)}. {risk}"
        tests.insert(0, _Test(policy.cost_saved_after_shipping or 0, words, ""))
    return sorted(tests, key=lambda each: -each.saved)


def _how_to_choose(audit: Audit, test: _Test) -> str:
    if audit.next_flags in (None, test.flags):
        return ""
    if not test.flags:
        return f" To test that instead, leave {audit.next_flags} out of the command below."
    return f" To test that instead, give the command below {test.flags}."


def _bounded_savings(audit: Audit) -> Iterator[_Test]:
    """What only a study can price."""
    if not (audit.cost and (whole := audit.cost.known)):
        return

    def at_most(saved: float) -> str:
        more = " more" if audit.advice.ship else ""
        return f"saves at most {dollars(saved)}{more} ({saved / whole:.0%} of {the_bill(audit)})."

    found = [(a, each.smaller_model) for a, each in audit.agents.items() if each.smaller_model]
    if found:
        agent, model = max(
            found,
            key=lambda each: (each[1].cost_saved_after_shipping, audit.agents[each[0]].is_manager),
        )
        whose, flags = "", ["--try-model", model.name]
        if agent != UNNAMED and len(audit.agents) > 1:
            whose, flags = f" for {agent}", ["--agent", agent, *flags]
        if (saved := model.cost_saved_after_shipping) >= _WORTH_SAYING * whole:
            yield _Test(saved, f"Use {model.name}{whose}: {at_most(saved)}", shlex.join(flags))
    if (reasoning := audit.cost.by_part.get("reasoning") or 0) >= _WORTH_SAYING * whole:
        yield _Test(
            reasoning, f"Lower the reasoning effort: {at_most(reasoning)}", "--try-effort low"
        )


def _nothing_to_try(audit: Audit) -> str:
    part = bill_shares(audit)[0][0]
    if team_view.is_a_team(audit) and audit.reread.input_percent >= 25:
        return (
            "No change to the requests that we know would save much. Each message is paid for at "
            "every reading, so ask for shorter replies, or give each agent less of the thread."
        )
    return (
        "No change to the requests that we know would save much. The largest share goes to "
        f"{PART_NAMES[part]}. {_WHERE_ELSE[part]}"
    )
