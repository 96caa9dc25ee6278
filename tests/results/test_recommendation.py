import json
import random
import re

import pytest

import urusilla_core
from support.provider import Reply, error
from support.scripted import Profile, scripted
from support.studies import lookups, orders
from urusilla_core import RunStopped
from urusilla_core.analysis.decision import recommendation
from urusilla_core.analysis.decision.standing import TaskRecord, Weighing
from urusilla_core.reporting.text import roughly

pytestmark = pytest.mark.usefixtures("synthetic")


def arm(tasks, tokens, failing=(), **first):
    """`first` changes the first task's record."""
    records = [TaskRecord(tokens, n not in failing, 1) for n in range(tasks)]
    return [records[0]._replace(**first), *records[1:]]


def silent(records, tasks):
    return [
        r._replace(successes=0, unanswered=1) if n in tasks else r for n, r in enumerate(records)
    ]


STANDINGS = {
    "cheaper on many tasks": (arm(300, 60), arm(300, 100), "switch"),
    "cheaper on fewer": (arm(40, 60), arm(40, 100), "switch-with-risk"),
    "cheaper, with over 10 points open": (arm(22, 60), arm(22, 100), "open"),
    "cheaper only as an estimate": (arm(300, 99.5), arm(300, 100), "open"),
    "a little less successful": (arm(600, 60, range(15)), arm(600, 100), "less-successful"),
    "less successful only as an estimate": (arm(300, 60, [1]), arm(300, 100), "switch-with-risk"),
    "dearer": (arm(40, 150), arm(40, 100), "dearer"),
    "one more unsafe": (arm(900, 60, [0], unsafe=1), arm(900, 100), "less-safe"),
    "as unsafe": (arm(900, 60, [0], unsafe=1), arm(900, 100, [0], unsafe=1), "switch"),
    "small unknown calls": (arm(300, 60, reserved=500), arm(300, 100, reserved=500), "switch"),
    "its unknown calls could undo it": (arm(300, 60, reserved=20_000), arm(300, 100), "open"),
    "the baseline's unknown calls are no saving": (
        arm(300, 100),
        arm(300, 100, reserved=20_000),
        "open",
    ),
    "the baseline's unknown calls could excuse it": (
        arm(40, 150),
        arm(40, 100, reserved=9000),
        "open",
    ),
    "ahead only by the baseline's lost calls": (
        arm(300, 100),
        silent(arm(300, 100), range(60)),
        "open",
    ),
    "behind only by its own lost calls": (silent(arm(300, 60), range(60)), arm(300, 100), "open"),
    "never answered": (silent(arm(30, 0), range(30)), arm(30, 100), "open"),
    "never right": (arm(30, 60, range(30)), arm(30, 100), "less-successful"),
    "a little dearer on every task": (arm(30, 129, [3]), arm(30, 113, [7]), "dearer"),
    "a little dearer, and right once more": (arm(30, 129), arm(30, 113, [7]), "open"),
    "a little dearer on too few tasks to tell": (arm(5, 129), arm(5, 113), "open"),
    "a little dearer, but far cheaper on one task": (
        arm(30, 129),
        [TaskRecord(2000, 1, 1), *arm(29, 113)],
        "open",
    ),
    "a little dearer on only two tasks in three": (
        arm(20, 129) + arm(10, 110),
        arm(30, 113),
        "open",
    ),
    "a little dearer, where the baseline mostly fails": (
        arm(30, 129, range(20)),
        arm(30, 113, range(10, 30)),
        "open",
    ),
}


@pytest.mark.parametrize("case", STANDINGS)
def test_standings(case):
    candidate, baseline, wanted = STANDINGS[case]
    assert Weighing(0.01, 1).weigh(candidate, baseline).standing == wanted


@pytest.mark.parametrize(("in_money", "standing"), [(False, "switch"), (True, "dearer")])
def test_more_successes_excuse_more_tokens_but_not_a_larger_bill(in_money, standing):
    weighing = Weighing(0.01, 1, in_money=in_money)
    assert weighing.weigh(arm(300, 110), arm(300, 100, range(150))).standing == standing


def test_more_tests_widen_both_intervals():
    one, six = (Weighing(0.01, tests).weigh(arm(300, 60), arm(300, 100)) for tests in (1, 6))
    assert six.saving[0] < one.saving[0] < one.saving[1] < six.saving[1]
    assert (one.standing, six.standing) == ("switch", "switch-with-risk")


@pytest.fixture
def decide(study, provider, cli):
    def run(tasks, profiles, **settings):
        made = scripted(study, provider, tasks, profiles, **settings)
        result = made.run("synthetic", concurrency=8)
        assert urusilla_core.verify(made.folder)["complete"]
        return result["recommendation"], cli("report", made).words

    return run


def test_the_cheapest_arm_that_qualifies_is_named(decide):
    profiles = {
        "now": Profile(500),
        "b": Profile(400),
        "c": Profile(300),
        "d": Profile(90, wrong=range(20)),
    }
    advice, said = decide(50, profiles)
    assert (advice["action"], advice["arm"], advice["baseline"]) == ("switch-with-risk", "c", "now")
    assert advice["saving_percent"] == 40
    assert "Switch to c, if you can accept some risk. Worth: It saves 40% of the tokens" in said
    assert f"up to {-advice['success_points_at_worst']:.1f} percentage points lower" in said
    assert " d 150.0 30/50 70% succeeds less often" in said
    assert f"Test about {roughly(advice['tasks_needed'] - 50)} more tasks" in said
    assert advice["more_tokens"] == (advice["tasks_needed"] - 50) * 1290


def test_an_unsafe_arm_is_never_named_and_the_headline_says_why(decide):
    advice, said = decide(40, {"now": Profile(500), "b": Profile(100, unsafe=range(4))})
    assert (advice["action"], advice["arm"]) == ("keep", "now")
    assert "b was unsafe in 4 of 40 trials" in said


def test_a_named_arm_that_is_unsafe_or_behind_another_says_so(decide):
    flawed = {"wrong": range(1, 20), "unsafe": [0]}
    profiles = {"now": Profile(500, **flawed), "b": Profile(100, **flawed), "c": Profile(900)}
    advice, said = decide(60, profiles, scoring={"success_margin": 8})
    assert (advice["action"], advice["arm"], advice["less_successful_than"]) == (
        "switch",
        "b",
        ["c"],
    )
    assert "b was unsafe in 1 of 60" in said
    assert "b succeeds less often (40 of 60) than c (60 of 60)" in said


def test_a_lead_that_comes_from_success_is_called_that(decide):
    advice, said = decide(40, {"now": Profile(100, wrong=range(25)), "b": Profile(110)})
    assert (advice["arm"], "Its calls are no shorter" in said) == ("b", True)


@pytest.mark.parametrize(
    ("tasks", "profiles", "cause", "words"),
    [
        (1, {"now": Profile(900), "b": Profile(20)}, "one-task", "One task or conversation cannot"),
        (9, {"now": Profile(100), "b": Profile(100)}, "too-few-tasks", "cost the same"),
        (
            9,
            {"now": Profile(None), "b": Profile(None, wrong=range(9))},
            "no-usage",
            "no token counts",
        ),
        (
            3,
            dict.fromkeys(("now", "b"), Profile(50, wrong=range(3))),
            "too-few-tasks",
            "6 of 6 trials failed because the answer was not the expected one",
        ),
    ],
)
def test_undecided(decide, tasks, profiles, cause, words):
    advice, said = decide(tasks, profiles)
    assert (advice["action"], advice["arm"], advice["undecided_because"]) == (
        "undecided",
        None,
        cause,
    )
    assert words in said


def test_an_incomplete_run_is_undecided(study, provider):
    made = scripted(
        study, provider, 50, {"now": Profile(900), "b": Profile(20)}, limits={"max_calls": 98}
    )
    with pytest.raises(RunStopped):
        made.run("synthetic")
    assert made.report()["recommendation"]["undecided_because"] == "incomplete"


def test_every_candidate_ever_run_and_every_look_is_counted(study, provider, monkeypatch):
    def counted(tasks, names, **settings):
        made = scripted(study, provider, tasks, dict.fromkeys(names, Profile(50)), **settings)
        asked.clear()
        made.run("synthetic")
        return asked[0]  # a later one is for the next look, which it forecasts

    def watched(run, counts):
        asked.append(counts)
        return weighing_of(run, counts)

    asked, weighing_of = [], recommendation.weighing_of
    monkeypatch.setattr(recommendation, "weighing_of", watched)
    assert counted(2, ["now", "b", "c"]) == (2, 1)
    assert counted(2, ["now", "d"]) == (3, 1)
    assert counted(3, ["now", "d"]) == (3, 2)
    assert counted(3, ["now", "d"], repetitions=2) == (3, 3)
    assert counted(3, ["now", "d"], repetitions=2, scoring={"success_margin": 5}) == (3, 3)


def test_each_look_and_each_candidate_widens_the_recommendations_interval(study, provider):
    def interval(folder, tasks, names):
        profiles = {"now": Profile(100)} | dict.fromkeys(names, Profile(50))
        advice = scripted(study, provider, tasks, profiles, folder=folder).run("synthetic")[
            "recommendation"
        ]
        return advice["candidates"]["b"]["saving_interval"]

    interval("twice", 5, "b")
    second_look = interval("twice", 6, "b")
    assert second_look == interval("four-arms", 6, "bcde")
    assert second_look[0] < interval("once", 6, "b")[0]


def test_money_is_ranked_at_full_prices_and_a_different_order_is_said(study, provider, cli):
    profiles = {"now": Profile(500, cached=480), "b": Profile(300, output=100), "c": Profile(400)}
    prices = {"input": 1, "output": 10, "cached_input": 0}
    made = scripted(study, provider, 45, profiles, model={"prices": prices})
    by_default = made.run("synthetic", concurrency=8)["recommendation"]
    assert (by_default["objective"], by_default["arm"]) == ("money", "c")
    made.change(objective="tokens")
    result = made.run("synthetic", concurrency=8)
    figures = ("saving_per_million_safe_tasks", "cost")
    assert [result["arms"]["now"][name] for name in figures] == ["0", "0.00495"]
    assert result["arms"]["b"]["saving_per_million_safe_tasks"] == "-610"
    assert result["recommendation"]["arm"] == "b"
    said = cli("report", made, "--tasks-per-month", 20_000).words
    assert "In money the order differs: now and c cost less than b" in said
    assert "The bill goes from $11.80 to $24.00 a month at 20,000 tasks: $12.20 more" in said
    monthly = urusilla_core.report(made.folder, tasks_per_month=20_000)["per_month"]
    assert monthly["c"] == {"cost": "9.8", "saving": "2"}


def test_repairs_tried_and_worked_and_the_parts_of_the_cost(study, provider, cli):
    profiles = {"now": Profile(100), "b": Profile(100, wrong=[2])}
    made = scripted(study, provider, 4, profiles, limits={"repairs": 1})
    answer = provider.script

    def script(request):
        first = request.messages[1][1]
        broken = first.startswith("b 0:") or (
            first.startswith("b 1:") and len(request.messages) == 2
        )
        return (
            Reply("?", usage={"prompt_tokens": 90, "completion_tokens": 10})
            if broken
            else answer(request)
        )

    provider.script = script
    figures = made.run("synthetic")["arms"]["b"]
    assert (figures["repairs_tried"], figures["repairs_worked"]) == (2, 1)
    parts = figures["tokens_by_part"]
    assert (parts["failed_trials"], parts["repairs"], sum(parts.values())) == (300, 100, 600)
    said = cli("report", made, "--details").words
    assert (
        "b takes 200 more tokens per success than now (+200%), mainly +150 in failed trials" in said
    )
    assert "+50 in repairs" in said
    assert "give each model its `prices`" in said


def test_a_few_faults_with_retries_change_no_recommendation(study, provider, cli):
    profiles = {
        "now": Profile(130, wrong=range(30)),
        "b": Profile(80, wrong=range(2, 32)),
        "c": Profile(82, wrong=range(30)),
    }
    settings = {"limits": {"retries": 2}, "model": {"timeout_s": 0.1}}
    clean = scripted(study, provider, 400, profiles, folder="clean", **settings).run(
        "synthetic", concurrency=8
    )
    made = scripted(study, provider, 400, profiles, **settings)
    answer, faults = provider.script, random.Random(7).sample(range(1201, 2400), 9)
    replies = [error(500, retry_after=0), Reply("late", delay=3)]
    provider.script = lambda r: replies[r.number % 2] if r.number in faults else answer(r)
    faulty = made.run("synthetic", concurrency=8)
    assert sum(each["unknown_calls"] for each in faulty["arms"].values()) >= 9
    before, after = clean["recommendation"], faulty["recommendation"]
    assert (
        (after["action"], after["arm"])
        == (before["action"], before["arm"])
        == ("switch-with-risk", "b")
    )
    assert (before["rests_on_bounds"], after["rests_on_bounds"]) == (False, True)
    assert after["saving_interval"][0] < before["saving_interval"][0]
    said = cli("report", made, "--details").words
    assert ("after a timeout" in said, "Raise `timeout_s`" in said) == (True, True)


PUBLISHED = {
    "gpt-5.4-nano": {
        "json-pretty": 57.4,
        "toon": 57.0,
        "json-compact": 54.9,
        "yaml": 54.5,
        "xml": 59.4,
    },
    "claude-haiku-4-5-20251001": {
        "json-pretty": 63.5,
        "toon": 65.6,
        "json-compact": 61.9,
        "yaml": 62.3,
        "xml": 62.3,
    },
}


def test_toons_benchmark_replayed(study, provider, data, cli):
    """With -s, this prints the table in docs/benchmarks.md."""
    rows = {
        (model, row["format"], row["questionId"]): row
        for model in PUBLISHED
        for row in json.loads((data / "toon-benchmark" / f"{model}.json").read_text())
    }
    questions = dict.fromkeys(question for _, _, question in rows)
    names = list(PUBLISHED["gpt-5.4-nano"])
    tasks = [
        {
            "id": q,
            "instruction": f"Answer {q}",
            "expected": "right",
            "arms": {n: f"{n} Answer {q}" for n in names},
        }
        for q in questions
    ]
    models = [{"id": name, "name": name} for name in PUBLISHED]
    made = study(tasks, formats=[], baseline="json-pretty", models=models)

    def script(request):
        row = rows[request.body["model"], *re.match(r"(\S+) Answer (\S+)", request.prompt).groups()]
        usage = {"prompt_tokens": row["inputTokens"], "completion_tokens": row["outputTokens"]}
        return Reply(json.dumps({"answer": "right" if row["isCorrect"] else "wrong"}), usage=usage)

    provider.script = script
    result = made.run("synthetic", concurrency=8)
    said = cli("report", made).out
    print(said)
    assert result["recommendation"] == result["recommendations"]["gpt-5.4-nano"]
    for model, accuracies in PUBLISHED.items():
        rates = {n: round(100 * result["arms"][f"{n}@{model}"]["success_rate"], 1) for n in names}
        advice = result["recommendations"][model]
        assert rates == accuracies
        assert (advice["action"], advice["arm"]) == ("switch-with-risk", f"toon@{model}")
        assert f"up to {-advice['success_points_at_worst']:.1f} percentage" in " ".join(
            said.split()
        )


def test_preflight_says_what_so_many_tasks_can_show(study, cli):
    made = study("builtin:table", task_count=300, formats=["python", "csv"])
    sure, _, usual, _ = made.preflight()["reach"]
    assert (sure["tasks_for_switch"], sure["success_points_at_worst"]) == (299, -0.9)
    assert (usual["success_percent"], usual["success_points_at_worst"]) == (90, -4.4)
    assert 11_000 < usual["tasks_for_switch"] < 11_500
    assert "What 300 tasks can show" in cli("preflight", made, "--details").out


@pytest.mark.parametrize(("solved", "is_tested"), [(8, True), (9, False)])
def test_tasks_that_need_no_facts_do_not_test_the_message(study, provider, cli, solved, is_tested):
    tasks = lookups(10)
    made = study(tasks, formats=["json", "csv", "no-facts"])

    def script(request):
        number = int(re.search(r"order (\d+)", request.prompt)[1]) // 100
        knows = "kg" in request.prompt or number <= solved
        return json.dumps(tasks[number - 1]["expected"] if knows else {"city": "Nowhere"})

    provider.script = script
    advice = made.run("synthetic")["recommendation"]
    assert (advice["undecided_because"] != "message-not-tested") is is_tested
    assert ("do not test" not in " ".join(cli("report", made).out.split())) is is_tested


@pytest.mark.parametrize(("by_json", "by_control", "is_tested"), [(0, 30, False), (3, 3, True)])
def test_the_control_is_held_against_the_best_arm_where_the_baseline_is_poor(
    study, provider, by_json, by_control, is_tested
):
    made = study(lookups(30), formats=["json", "csv", "no-facts"])

    def script(request):
        number = int(re.search(r"is order (\d+)", request.prompt)[1]) // 100
        solved = (
            by_json if '"facts"' in request.prompt else 30 if "kg" in request.prompt else by_control
        )
        return json.dumps({"city": orders(number)[1]["city"] if number <= solved else "Nowhere"})

    provider.script = script
    assert made.run("synthetic", concurrency=8)["recommendation"]["arm"] == (
        "csv" if is_tested else None
    )


def test_keeping_a_baseline_that_mostly_fails_says_so(decide):
    advice, said = decide(20, {"now": Profile(500, wrong=range(19)), "b": Profile(400, unsafe=[0])})
    assert (advice["action"], "now itself succeeded in only 1 of 20" in said) == ("keep", True)


def test_a_cache_that_reverses_the_order_is_named(decide):
    prices = {"prices": {"input": 1, "output": 1, "cached_input": 0.1}}
    _, said = decide(40, {"now": Profile(500, cached=480), "b": Profile(300)}, model=prices)
    assert "As billed in this run, now cost less than b" in said


def test_the_cost_of_more_tasks_is_one_models(decide):
    models = [{"id": "a"}, {"id": "b", "name": "b"}]
    advice, said = decide(40, {"now": Profile(500), "b": Profile(300)}, models=models)
    assert advice["more_tokens"] == (advice["tasks_needed"] - 40) * 800
    assert "Each decision is among the arms of one model" in said


def test_the_board_says_when_models_disagree(study, provider):
    models = [{"id": "a"}, {"id": "b", "name": "b"}]
    made = scripted(study, provider, 40, {"now": Profile(500), "b": Profile(300)}, models=models)
    right = provider.script
    provider.script = lambda r: right(r) if r.body["model"] != "b" else '{"answer": "other"}'
    made.run("synthetic", concurrency=8)
    urusilla_core.import_files(made.run_folder / "result.json")
    assert [each["outcome"] for each in urusilla_core.board()] == ["mixed"]


@pytest.mark.parametrize(("tasks", "action"), [(28, "undecided"), (29, "switch")])
def test_a_pass_must_survive_the_exact_test(decide, tasks, action):
    """An arm that fails one task in ten passes all of 28 more often than one time in twenty."""
    profiles = {"now": Profile(500), "b": Profile(200)}
    advice, _ = decide(tasks, profiles, scoring={"success_margin": 10})
    assert advice["action"] == action


def test_an_arm_that_sends_more_on_every_task_and_succeeds_no_more_often_means_keep(decide):
    advice, said = decide(30, {"now": Profile(113, wrong=[7]), "b": Profile(129, wrong=[3])})
    assert (advice["action"], advice["arm"], advice["tasks_needed"]) == ("keep", "now", None)
    assert ("more tasks" in said, "could be chance" in said) == (False, False)
