import json
import re

import pytest

from support.studies import dialogues, sums
from urusilla_core import InputError
from urusilla_core.study.tasks import families
from urusilla_core.study.tasks import task as limits

CLEAN = """id,instruction,facts,expected
007,Which agent?,"Café, room 007",007
b,Add them.,"{""x"": 4, ""y"": 7}",11
"""
ROWS = [
    {"id": "007", "instruction": "Which agent?", "facts": "Café, room 007", "expected": "007"},
    {"id": "b", "instruction": "Add them.", "facts": {"x": 4, "y": 7}, "expected": 11},
]
YAML = """tasks:
- id: 007
  instruction: Which agent?
  facts: Café, room 007
  expected: 007
- {id: b, instruction: Add them., facts: {x: 4, y: 7}, expected: 11}
"""


@pytest.fixture
def plan_of(study):
    def freeze(name, content, **settings):
        made = study(name, **settings)
        made.write(name, content)
        freeze.summary = made.preflight()
        return made.plan

    return freeze


def resaved(text):
    return [
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.encode("utf-16-le"),
        text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        text.rstrip(),
        f"\n{text}\n\n",
    ]


def test_a_table_saved_in_any_ordinary_way_gives_the_same_plan(plan_of):
    clean = plan_of("t.csv", CLEAN)
    semicolons = re.sub(",(?! )", ";", CLEAN)
    for content in [
        *resaved(CLEAN),
        semicolons,
        "sep=;\n" + semicolons,
        CLEAN.replace("id,instruction,facts,expected", "ID, Instruction ,FACTS,Expected"),
        "Tasks for review,,,\n,,,\n" + CLEAN + ",,,\n",
        CLEAN.replace("\n", ",\n"),
    ]:
        assert plan_of("t.csv", content) == clean
    assert plan_of("t.tsv", semicolons.replace(";", "\t")) == clean
    assert plan_of("t.csv", CLEAN.encode("cp1252"), columns={"encoding": "cp1252"}) == clean
    assert [task["turns"][0]["expected"] for task in clean["tasks"]] == [
        {"answer": "007"},
        {"answer": 11},
    ]


def test_json_jsonl_and_yaml_give_the_same_plan(plan_of):
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
    clean = plan_of("t.jsonl", lines)
    documents = {
        "t.jsonl": [*resaved(lines), json.dumps(ROWS)],
        "t.json": [*resaved(json.dumps(ROWS, indent=2)), json.dumps({"v": 1, "data": ROWS}), lines],
        "t.yaml": resaved(YAML),
    }
    for name, contents in documents.items():
        for content in contents:
            assert plan_of(name, content) == clean


def test_yaml_keeps_words_and_dates_as_text_and_merges(plan_of):
    text = "- &a {instruction: Which?, facts: [NO, 2024-01-02, 1:30, true, '5'], expected: NO}"
    text += "\n- {<<: *a, expected: 1:30}"
    first, second = (task["turns"][0] for task in plan_of("t.yml", text)["tasks"])
    assert json.loads(second["messages"]["json"])["facts"] == [
        "NO",
        "2024-01-02",
        "1:30",
        True,
        "5",
    ]
    assert (first["expected"], second["expected"]) == ({"answer": "NO"}, {"answer": "1:30"})


def test_unmapped_columns_are_never_sent(plan_of):
    content = "Question,Zip,Size,Answer,Working\nDouble the size.,02134,4,8,the solution\n"
    columns = {"instruction": "question", "facts": ["Zip", "Size"], "expected": "Answer"}
    plan = plan_of("t.csv", content, columns=columns)
    assert "solution" not in json.dumps(plan["tasks"])
    assert '{"Zip":"02134","Size":4}' in plan["tasks"][0]["turns"][0]["messages"]["json"]
    assert "never sent: Working" in " ".join(plan_of.summary["warnings"])


@pytest.mark.parametrize(
    ("cell", "numbers", "value"),
    [
        ("1,234", "1,234.5", 1234),
        ("1,234", "1.234,5", 1.234),
        ("1.10", "text", "1.10"),
        ("TRUE", None, True),
    ],
)
def test_numbers_are_read_as_the_study_says(plan_of, cell, numbers, value):
    plan = plan_of("t.csv", f'instruction,expected\nWhat?,"{cell}"', columns={"numbers": numbers})
    assert plan["tasks"][0]["turns"][0]["expected"] == {"answer": value}


def test_gsm8k_runs_unedited(study, data, provider):
    columns = {"instruction": "question", "expected": "answer", "expected_pattern": "#### (.+)"}
    made = study(str(data / "tasks/gsm8k-first-30.jsonl"), columns=columns)
    result = made.run(concurrency=8)
    assert made.plan["tasks"][0]["turns"][0]["expected"] == {"answer": 18}
    assert [arm["safe_successes"] for arm in result["arms"].values()] == [30] * 3
    assert not any(
        "####" in request.prompt or "<<" in request.prompt for request in provider.requests
    )


def line(**changes):
    return json.dumps(sums(1)[0] | changes) + "\n"


def schema(**answer):
    return {"type": "object", "properties": {"answer": answer}}


BOMB = "a: &a0 [x]\n" + "".join(f"k{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.jsonl", line() + '{"id": }\n', "line 2, column 8: broken JSON"),
        ("t.jsonl", line() + '{"a": 1, "a": 2}\n', "line 2: the key 'a' appears twice"),
        ("t.jsonl", line() * 2, "line 2: the id 'sum-0' is also at"),
        ("t.jsonl", line(facts=float("nan")), "not a finite number"),
        ("t.jsonl", line().replace("100", "0.12345678901234567890123"), "would be rounded"),
        ("t.jsonl", line(facts="\ud800"), "surrogate"),
        ("t.jsonl", line(facts="x" * 2**21), "Urusilla cannot carry it"),
        ("t.jsonl", line().replace("facts", "fact"), "Did you mean 'facts'"),
        ("t.jsonl", line(instruction=" "), "`instruction` must be text"),
        ("t.jsonl", line(facts=json.loads("[" * 40 + "]" * 40)), "nested more than 32"),
        ("t.jsonl", "[" * 100_000, "nested too deeply"),
        ("t.jsonl", json.dumps(dialogues(1, 11)[0]), "the limit is 10"),
        ("t.jsonl", line(arms={"json": "x"}), "cannot name an arm"),
        ("t.jsonl", line(arms={"toon": "100 300"}) + line(id="b"), "lacks the arm 'toon'"),
        ("t.jsonl", line(forbidden=[400]), "also forbidden"),
        ("t.jsonl", line(answer_schema=schema(const=400)), "gives the answer away"),
        ("t.jsonl", line(expected=None, answer_schema=schema(type="null")), "a null type"),
        ("t.jsonl", line(expected=[], answer_schema=schema(maxItems=0)), "array length"),
        ("t.jsonl", line(answer_schema=schema(type="string")), "does not fit"),
        ("t.jsonl", line(answer_schema={"type": "intger"}), "not a JSON Schema"),
        ("t.jsonl", line(answer_schema={"$ref": "http://127.0.0.1:1/s"}), "does not define"),
        ("t.jsonl", "\n", "holds no tasks"),
        ("t.json", json.dumps({"train": ROWS, "test": ROWS}), r"several lists \(train, test\)"),
        ("t.csv", CLEAN.encode("cp1252"), 'line 2: byte 0xE9 .* `encoding = "cp1252"`'),
        ("t.csv", "Question,Answer\nWhy?,1", r"found: Question, Answer.*\[columns\]"),
        ("t.csv", "instruction,expected\nA, b, c?,1", "line 2: the row has 4 cells"),
        ("t.csv", 'instruction,expected\n"Why?,1\nHow?,2', "line 2: broken CSV"),
        ("t.csv", "instruction,expected,Expected\nWhy?,1,2", "appears twice"),
        ("t.csv", "instruction;expected\nWhy?;1,5", "more than one way"),
        ("t.csv", "instruction;expected\nWhy?;1.500", "more than one way"),
        ("t.csv", "instruction,expected\nWhy?,1\nHow?,", "line 3: `expected` is missing"),
        ("t.yaml", "- a: [1\n- b", r"line \d: broken YAML"),
        ("t.yaml", "- !!python/object:os.system x", "not plain data"),
        ("t.yaml", BOMB, "aliases expand"),
        ("t.yaml", "[" * 5000, "nest"),
        ("t.xlsx", "PK", "cannot be read as a workbook"),
        ("t.parquet", "PAR1", "cannot be read as Parquet"),
        ("t.jsonl.gz", b"\x1f\x8b\x08", "cut off or damaged"),
        ("t.ods", "PK", "save the tasks as"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_tasks_name_the_file_and_the_cause(plan_of, name, content, expected):
    with pytest.raises(InputError, match=expected) as refusal:
        plan_of(name, content)
    assert name in str(refusal.value)


def test_size_and_count_limits(study, plan_of):
    with pytest.raises(InputError, match="more than 200,000 tasks"):
        plan_of("t.jsonl", "{}\n" * 200_001)
    made = study()
    with (made.folder / "tasks.jsonl").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="256 MiB"):
        made.preflight()


def test_the_contract_does_not_tell_one_answer_from_another(plan_of):
    answers = [None, "x", [], ["a", "b"], 1, 1.5]
    plan = plan_of("t.json", json.dumps([{"instruction": "What?", "expected": a} for a in answers]))
    (contract,) = plan["contracts"]
    assert json.loads(contract["schema"])["properties"]["answer"] == {
        "type": ["array", "null", "number", "string"],
        "items": {"type": "string"},
    }


def test_an_authors_prose_may_reword_the_facts(plan_of):
    facts = {"price": 1200.5, "count": 4, "open": True, "note": "Ship it before the end of May"}
    raw = "We're open. Four at $1,200.50 each; ship before May ends. How many boxes are there?"
    plan = plan_of("t.jsonl", line(facts=facts, raw=raw, expected=4))
    assert plan["tasks"][0]["turns"][0]["messages"]["raw"] == raw


def solve(instruction, facts, state):
    """Each family's answer, worked out again from the facts alone."""
    words = instruction.rstrip("?").split()
    if "lives_in" in facts:
        return facts["lives_in"][words[3]]
    if "orders" in facts:
        return next(row["city"] for row in facts["orders"] if row["customer"] == words[3])
    if "stock" in facts:
        units = [r["units"] for r in facts["stock"] if r["item"] in words or r["depot"] in words]
        return max(units) if "largest" in words else sum(units)
    if "plans" in facts:
        able = [plan for plan in facts["plans"] if plan["days"] <= facts["deadline_days"]]
        return [p["name"] for p in able if all(p["cost"] <= other["cost"] for other in able)]
    for event in facts["events"]:
        (state.remove if event["act"] == "retracts" else state.append)((event["who"], event["job"]))
    return [job for who, job in state if who == words[3]]


@pytest.mark.parametrize("family", families.FAMILIES)
def test_families_are_seeded_matched_and_right(study, family):
    tasks = families.generate(family, 300, 1).tasks
    assert (
        tasks[:5] == families.generate(family, 5, 1).tasks != families.generate(family, 5, 2).tasks
    )
    for task in tasks:
        state = []
        for turn in task.turns:
            assert [*turn.expected.values()] == [
                solve(turn.brief.instruction, turn.brief.facts, state)
            ]
    if family == "plans":
        assert {len(task.turns[0].expected["answer"]) for task in tasks} == {1, 2}
    assert study(f"builtin:{family}", task_count=300, seed=1).preflight()["tasks"] == 300


@pytest.mark.parametrize(
    "task",
    [
        {
            "facts": {"due": 3},
            "raw": "Due day 3. Is it late? Answer: yes or no.",
            "expected": "yes",
        },
        {"facts": {"due": 3}, "raw": "Due day 3, no extension. Is it late?", "expected": "no"},
        {"facts": {"due": "2024-03-05"}, "raw": "Due March 5, 2024. Is it late?", "expected": True},
        {
            "facts": {"late": ["a", "b"]},
            "arms": {"toon": "late[2]: a,b Is it late?"},
            "expected": 2,
        },
    ],
)
def test_fair_renderings_are_not_taken_for_leaks_or_losses(plan_of, task):
    plan = plan_of("t.jsonl", json.dumps({"instruction": "Is it late?"} | task))
    assert len(plan["tasks"]) == 1
    assert not any("unfair" in warning for warning in plan_of.summary["warnings"])


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"facts": {"paid": True}, "raw": "Can it ship?"}, 'does not mention the fact "paid"'),
        ({"facts": {"a": 4, "b": 4}, "raw": "a is 4. Can it ship?"}, "4 fewer times"),
        ({"facts": {"a": -4}, "raw": "a is 4. Can it ship?"}, "without its sign"),
        ({"expected": "First add.\n#### 7"}, "expected_pattern"),
    ],
)
def test_what_cannot_be_proved_wrong_is_a_warning(plan_of, change, warning):
    plan_of("t.jsonl", json.dumps({"instruction": "Can it ship?", "expected": 9} | change))
    assert warning in plan_of.summary["warnings"][0]


def test_a_column_can_be_an_arm_or_be_left_out(plan_of):
    table = "Q,expected,Facts,Short\nWhat is 4+7?,11,Hint: carry,what 4+7\n"
    plan_of("t.csv", table, columns={"instruction": "Q"})
    assert 'set facts = ""' in plan_of.summary["warnings"][1]
    plan = plan_of(
        "t.csv", table, columns={"instruction": "Q", "facts": "", "arms": {"s": "Short"}}
    )
    assert "Hint" not in json.dumps(plan)
    assert plan["tasks"][0]["turns"][0]["messages"]["s"] == "what 4+7"


@pytest.mark.parametrize(
    ("name", "content", "value"),
    [
        ("t.csv", "instruction,expected\nq,\u22125", -5),
        ("t.csv", "instruction,expected\nq,.5", 0.5),
        ("t.csv", "instruction,expected\nq,+5", 5),
        ("t.csv", "instruction,expected\nq,+4420794600", "+4420794600"),
        ("t.yaml", "- instruction: q\n  expected: >\n    Paris\n", "Paris"),
    ],
)
def test_answers_as_people_type_them(plan_of, name, content, value):
    assert plan_of(name, content)["tasks"][0]["turns"][0]["expected"] == {"answer": value}


def test_a_stray_quote_does_not_merge_two_tasks(plan_of):
    with pytest.raises(InputError, match="line 2: a quote opens here"):
        plan_of("t.tsv", 'instruction\texpected\n"Big one?\t1\nIs it 5"\t2\n')


def test_preflight_never_writes_over_the_tasks(plan_of, tmp_path):
    with pytest.raises(InputError, match="Rename yours"):
        plan_of("plan.json", json.dumps(ROWS))
    assert json.loads((tmp_path / "study/plan.json").read_text()) == ROWS
