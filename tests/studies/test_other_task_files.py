"""Workbooks, data frames, other tools' shapes, and accepting a task."""

import datetime
import json

import openpyxl
import pytest

from support.studies import sums
from urusilla_core import InputError
from urusilla_core.base import tokens


@pytest.fixture
def read(study):
    def turns(name, content, **columns):
        made = study(name, columns=columns)
        content(made.folder / name) if callable(content) else made.write(name, content)
        turns.warnings = " ".join(made.preflight()["warnings"])
        return [
            (json.loads(t["messages"]["json"]), t["expected"]["answer"])
            for task in made.plan["tasks"]
            for t in task["turns"]
        ]

    return turns


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for number, row in enumerate(rows, 1):
            for column, value in enumerate(row, 1):
                value, shown = value if isinstance(value, tuple) else (value, None)
                cell = sheet.cell(number, column, value)
                cell.number_format = shown or cell.number_format
    return book.save


HEADER = ["Instruction", "Expected"]


def test_a_workbooks_cells_are_read_as_the_sheet_shows_them(read):
    cells = [(7, "000"), 0.1 + 0.2, (0.25, "0%"), datetime.datetime(2026, 1, 2), True, "007", 12.0]
    rows = [["Our tasks"], [], HEADER, *(["What?", cell] for cell in cells)]
    answers = [answer for _, answer in read("t.xlsx", workbook([["Notes"]], rows))]
    assert answers == ["007", 0.3, "25%", "2026-01-02", True, "007", 12]


def test_a_workbook_is_never_guessed_at(read):
    sheets = [HEADER, ["A?", 1]], [HEADER, ["B?", 2]]
    with pytest.raises(InputError, match="several sheets"):
        read("t.xlsx", workbook(*sheets))
    assert read("t.xlsx", workbook(*sheets), sheet="Sheet2") == [({"instruction": "B?"}, 2)]
    with pytest.raises(InputError, match="row 2: a formula has no stored value"):
        read("t.xlsx", workbook([HEADER, ["A?", "=1+1"]]))


@pytest.mark.parametrize(
    "document",
    [
        {"columns": ["instruction", "expected"], "index": [0, 1], "data": [["A?", 1], ["B?", 2]]},
        {"0": {"instruction": "A?", "expected": 1}, "1": {"instruction": "B?", "expected": 2}},
        {"instruction": {"a": "A?", "b": "B?"}, "expected": {"a": 1, "b": 2}},
    ],
)
def test_each_way_that_pandas_writes_json(read, document):
    assert read("t.json", json.dumps(document)) == [
        ({"instruction": "A?"}, 1),
        ({"instruction": "B?"}, 2),
    ]


def test_columns_by_position(read):
    columns = {"instruction": "1", "choices": ["2", "3"], "expected": "4"}
    ((message, answer),) = read("t.csv", "Q;x;y;A\nSky?;red;blue;blue\n", header=True, **columns)
    assert (message["instruction"].startswith("Sky?\nA. red\nB. blue\n"), answer) == (True, "B")
    read("t.csv", "Sky?,red,blue,B\n", **columns)
    assert "If that is a header" in read.warnings


def test_a_numbered_choice_is_never_guessed_at(read):
    line = json.dumps({"instruction": "Sky?", "choices": ["red", "blue"], "expected": 2})
    with pytest.raises(InputError, match="first_choice = 1"):
        read("t.jsonl", line)
    assert read("t.jsonl", line, first_choice=1)[0][1] == "B"


def test_promptfoos_equals(read):
    assert [
        a for _, a in read("t.csv", "q,__expected\nA?,equals: 4\nB?,Rome\n", instruction="q")
    ] == [4, "Rome"]
    config = "prompts: [x]\ntests:\n- vars: {q: 'A?'}\n  assert: [{type: equals, value: Rome}]\n"
    assert read("t.yaml", config, instruction="vars.q", expected="assert") == [
        ({"instruction": "A?"}, "Rome")
    ]


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        (
            "t.csv",
            "Question,Context,Answer\na,b,c",
            'instruction = "Question", facts = "Context", expected = "Answer"',
        ),
        (
            "t.jsonl",
            '{"item": {"ticket_text": "a", "correct_label": "b"}}',
            'instruction = "item.ticket_text", expected = "item.correct_label"',
        ),
    ],
)
def test_the_error_suggests_the_mapping(read, name, content, advice):
    with pytest.raises(InputError, match=advice):
        read(name, content)


def test_chat_messages_are_the_same_history_in_every_arm(study, provider, adapter):
    turns = [("system", "Be terse."), ("user", "Hi."), ("assistant", "Yes?"), ("user", "Capital?")]
    task = {
        "input": [{"role": role, "content": text} for role, text in turns],
        "ideal": ["Oslo", "Christiania"],
    }
    made = study([task], columns={"instruction": "input", "expected": "ideal", "any_of": True})
    provider.script = lambda _: '{"answer": "Christiania"}'
    assert {trial["outcome"] for trial in made.run(adapter)["trials"]} == {"success"}
    assert [request.messages[:3] for request in provider.requests] == [turns[:3]] * 3


def test_a_slow_pattern_is_stopped(read):
    with pytest.raises(InputError, match="too slow"):
        read("t.csv", f"instruction,expected\nWhat?,{'a' * 60}!", expected_pattern="^(?:a|aa)+$")


def test_unbroken_text_is_counted_in_short_pieces(data):
    count = tokens.counter()
    assert count("x" * 49_000 + "y") == 98 * count("x" * 500) + 1


def test_an_answer_that_cannot_fit_the_output_limit_is_named(read):
    read("t.jsonl", json.dumps({"id": "essay", "instruction": "Go.", "expected": "word " * 400}))
    assert "task 'essay' is longer than `max_output_tokens`" in read.warnings


def test_an_accepted_task_passes_and_the_result_records_it(study, cli):
    task = sums(1)[0] | {"raw": "Left has 100 boxes. How many boxes are there?"}
    with pytest.raises(InputError, match=r'set accept = \["sum-0"\]'):
        study([task]).preflight()
    made = study([task], accept=["sum-0"])
    assert made.run()["accepted_tasks"] == ["sum-0"]
    assert "waived for sum-0" in cli("report", made, "--details").words


@pytest.mark.parametrize(
    ("facts", "raw"),
    [
        ({"도시": "서울", "인원": 3}, "서울에는 3명이 있습니다. Which?"),
        ({"minutes": 90, "rooms": 2}, "It takes 1.5 hours in 2 rooms. Which?"),
        ({"a": 300, "b": 41}, "a is three hundred, b 41. Which?"),
    ],
)
def test_fair_prose_is_not_refused(read, facts, raw):
    assert read(
        "t.jsonl",
        json.dumps({"instruction": "Which?", "facts": facts, "raw": raw, "expected": "x"}),
    )


@pytest.mark.parametrize(
    ("rows", "is_named"),
    [
        ("When?,Due on 2024-03-14.,45365", True),
        ("When?,Pi day.,45365\nWhen?,New year.,1/1/2024", True),
        ("How many?,45364 and one.,45365", False),
    ],
)
def test_a_date_saved_as_its_day_number_is_named(read, rows, is_named):
    read("t.csv", f"instruction,facts,expected\n{rows}\n")
    assert ("stores the date 2024-03-14" in read.warnings) is is_named


SKY = {"instruction": "Sky?", "expected": "blue"}


@pytest.mark.parametrize(
    ("name", "content", "columns", "facts", "answer"),
    [
        ("t.jsonl", SKY | {"choices": ["red", "blue"]}, {}, None, "blue"),
        ("t.csv", "instruction,choices,expected\nSky?,red / blue,blue", {}, None, "blue"),
        (
            "t.jsonl",
            SKY | {"options": ["red", "tan"], "expected": 1},
            {"facts": "options"},
            ["red", "tan"],
            1,
        ),
        (
            "t.csv",
            "instruction,2023,2024,expected\nSky?,30,20,B",
            {"facts": ["2023", "2024"]},
            {"2023": 30, "2024": 20},
            "B",
        ),
        ("t.json", {"tasks": [SKY | {"role": "analyst"}]}, {}, None, "blue"),
        ("t.json", {"columns": ["instruction", "expected"], "data": [SKY]}, {}, None, "blue"),
        ("t.csv", "instruction,assert\nSky?,python", {"expected": "assert"}, None, "python"),
    ],
)
def test_a_file_that_only_resembles_another_tools_is_read_as_it_stands(
    read, name, content, columns, facts, answer
):
    text = content if isinstance(content, str) else json.dumps(content)
    message = {"instruction": "Sky?"} | ({"facts": facts} if facts else {})
    assert read(name, text, **columns) == [(message, answer)]


def test_choices_are_sent_for_every_task_of_a_file_or_for_none(read):
    def answers(*expected):
        rows = (SKY | {"choices": ["red", "x"], "expected": each} for each in expected)
        return [answer for _, answer in read("t.jsonl", "\n".join(map(json.dumps, rows)))]

    assert (answers("red", "x"), answers("red", "B")) == (["red", "x"], ["A", "B"])
