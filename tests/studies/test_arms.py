"""What a study may choose: formats, baseline, system prompt, contract, own arms and models."""

import json

import pytest

import urusilla_core
from support.studies import lookups
from urusilla_core import InputError
from urusilla_core.formats import render

FORMATS = ["python", "json", "toon", "csv"]


def test_any_formats_against_any_baseline(study, provider, adapter):
    (task,) = tasks = lookups(1)
    made = study(tasks, formats=FORMATS, baseline="toon", system="You route.", contract="example")
    result = made.run(adapter)
    assert list(result["arms"]) == FORMATS
    assert list(result["comparisons"]) == ["python_vs_toon", "json_vs_toon", "csv_vs_toon"]
    assert {arm["safe_successes"] for arm in result["arms"].values()} == {1}
    contract = 'Reply with only JSON like {"city": "<city>"}'
    for name in ("python", "toon", "csv"):
        prompt = "\n\n".join([render(name, task["facts"]), task["instruction"], contract])
        assert [("system", "You route."), ("user", prompt)] in [
            r.messages for r in provider.requests
        ]
    assert urusilla_core.verify(made.folder)["complete"]
    assert urusilla_core.convert(made.folder, to="runcase", output="out")
    with pytest.raises(InputError, match="the arms raw, json and urusilla"):
        urusilla_core.convert(made.folder, to="chain", output="chain.json")


def test_no_system_message_and_a_contract_in_ones_own_words(study, provider, adapter):
    study(lookups(1), system="", contract="JSON only, as {example}. {braces}").run(adapter)
    for request in provider.requests:
        ((role, text),) = request.messages
        assert role == "user"
        assert text.endswith('\n\nJSON only, as {"city": "<city>"}. {braces}')


def test_an_arm_with_its_own_teaching_and_dropped_fields(study, provider, cli):
    slim = {"format": "csv", "drop": ["notes"], "teaching": "Rows are CSV."}
    made = study(lookups(1), formats=["csv"], arms={"slim": slim})
    assert "slim arm is lossy" in " ".join(made.preflight()["warnings"])
    assert made.run()["arms"]["slim"]["dropped_fields"] == ["notes"]
    taught, plain = sorted(request.prompt for request in provider.requests)
    assert taught.startswith("Rows are CSV.\n\norders:\nid,city,kg\n")
    assert plain.startswith("orders:\nid,city,kg,notes\n")
    assert "leaves out notes" in cli("report", made, "--details").words


def test_each_model_gets_every_arm_and_only_its_own_key(study, provider, adapter, monkeypatch):
    monkeypatch.setenv("MY_KEY", "first-key-1234")
    other = {"id": "big", "name": "large", "base_url": f"{provider.origin}/other"}
    made = study(
        lookups(2),
        formats=["python", "toon"],
        model={"api_key_env": "MY_KEY"},
        models=[{"id": "mini"}, other],
    )
    result = made.run(adapter, concurrency=3)
    assert list(result["arms"]) == ["python@mini", "toon@mini", "python@big", "toon@big"]
    assert list(result["comparisons"]) == ["toon@mini_vs_python@mini", "toon@big_vs_python@big"]
    sent = [(r.body["model"], "first-key" in r.headers["authorization"]) for r in provider.requests]
    assert sorted(sent) == [("large", False)] * 4 + [("scripted", True)] * 4
    assert urusilla_core.verify(made.folder)["complete"]


def test_text_facts_stay_as_they_are(study, provider):
    task = {"instruction": "Who?", "facts": "Ann: 007, true", "expected": "Ann"}
    study([task], formats=["python", "yaml", "csv", "toon"]).run()
    assert {r.prompt.partition("\n\nReply")[0] for r in provider.requests} == {
        "Ann: 007, true\n\nWho?"
    }


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"formats": ["json", "tooon"]}, "no format named 'tooon'. Did you mean 'toon'?"),
        ({"formats": ["json"], "baseline": "csv"}, "baseline 'csv' is not an arm. Add it"),
        ({"formats": ["csv", "csv"]}, "two arms are named 'csv'"),
        ({"formats": ["csv"], "arms": {"csv": {"teaching": "x"}}}, "two arms are named 'csv'"),
        ({"formats": []}, "1 to at most 12 arms"),
        ({"arms": {"slim": {"drop": ["notes"]}}}, "[arms.slim] needs a `format`"),
        ({"arms": {"csv": {"drop": ["note"]}}}, "drops the field 'note', which no task"),
        ({"arms": {"csv": {"dorp": []}}}, "Did you mean `drop`?"),
        ({"arms": {"a@b": {"format": "csv"}}}, "cannot name an arm"),
        ({"models": [{"id": "a"}, {"id": "a"}]}, "have one `id`"),
        ({"models": [{"name": "a"}]}, "`models[0].id` is missing"),
        ({"formats": ["csv"], "route": "adaptive"}, "apply to an Urusilla arm"),
        ({"arms": {"csv": {}, "b-2": {"drop": "notes"}}}, "`arms.b-2.drop`: expected a list"),
        ({"contract": "json-schema"}, '`contract` must be "example"'),
        ({"contract": "schéma"}, '`contract` must be "example"'),
        ({"contract": "exmaple"}, '`contract` must be "example"'),
    ],
)
def test_bad_input_gets_one_message(study, cli, settings, cause):
    done = cli("preflight", study(lookups(1), **settings))
    assert (done.status, done.err.count("\n"), cause in done.err) == (2, 1, True), done.err


def ask(instruction, facts, **expected):
    return {"instruction": instruction, "facts": facts, "expected": expected}


LEAKS = {
    "one question": [
        ask("Team?", "Paid twice.", billing=True),
        ask("Team?", "Down.", network=True),
    ],
    "flags": [ask("Route: paid twice", None, billing=True), ask("Route: down", None, network=True)],
    "flags in words": [
        ask("Paid twice. Who takes it?", None, billing="Yes"),
        ask("The site is down. Who takes it?", None, network="Yes"),
    ],
    "one lead": [
        ask("Route, with a priority: paid twice", None, billing="high"),
        ask("Route, with a priority: down", None, network="low"),
    ],
    "names": [
        ask("Who has most?", [["Ann", 4], ["Bo", 2]], Ann=4),
        ask("Who has least?", [["Cy", 4], ["Di", 2]], Di=2),
    ],
}


@pytest.mark.parametrize("style", ["schema", "example"])
@pytest.mark.parametrize("case", LEAKS)
def test_a_contract_never_points_at_its_answer(study, provider, case, style):
    result = study(LEAKS[case], contract=style).run()
    (contract,) = {request.prompt.rpartition("\n\n")[2] for request in provider.requests}
    assert "Ann" not in contract
    assert {trial["outcome"] for trial in result["trials"]} == {"success"}


@pytest.mark.parametrize(
    "tasks",
    [
        [
            ask("Is it urgent?", "Fire.", urgent=True),
            ask("Can we refund?", "New.", refundable=True),
        ],
        [ask("See this:\nHow many?", [4, 5], count=2), ask("See this:\nWho?", ["Al"], name="Al")],
        [
            ask("Ship it?", "To Rome.", ok=True, to="Rome"),
            ask("Settled?", "9 in.", paid=True, sum=9),
        ],
    ],
)
def test_answers_to_different_questions_keep_their_own_contracts(study, tasks):
    made = study(tasks)
    made.preflight()
    required = [json.loads(each["schema"])["required"] for each in made.plan["contracts"]]
    assert required == [list(task["expected"]) for task in tasks]


@pytest.mark.parametrize(
    ("second", "answer", "is_warned_of"),
    [
        ("Question: the price of the cup?", {"error": "unknown"}, True),
        ("Question: the colour of the pen?", {"colour": "red"}, False),
    ],
)
def test_preflight_warns_of_a_contract_that_may_be_a_hint(study, second, answer, is_warned_of):
    pen = {"pen": {"price": 3, "colour": "red"}}
    made = study([ask("Question: the price of the pen?", pen, price=3), ask(second, pen, **answer)])
    warnings = " ".join(made.preflight()["warnings"])
    assert ("is told to answer with the field" in warnings) is is_warned_of
    assert len(made.plan["contracts"]) == 2


def test_init_chooses_the_example(tmp_path):
    urusilla_core.init("new")
    shown = urusilla_core.preflight("new")["arms"]["raw"]["first_prompt"]["contract"]
    assert shown.startswith("Reply with only JSON like {")
