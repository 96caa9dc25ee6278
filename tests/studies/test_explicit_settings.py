"""What a study sets outranks what its task file looks like."""

import json

import pytest

from urusilla_core import InputError


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def task(expected, **fields):
    return {"instruction": "Q?", "expected": expected, **fields}


def answering(kind):
    return {"type": "object", "properties": {"answer": {"type": kind}}}


QA = {"instruction": "q", "expected": "a"}
COLON = {"instruction": "q", "expected_pattern": ":(.+)"}
CHAT = [{"role": "user", "content": "Hi."}]
TALK = {"talk": [task(7)], "messages": CHAT}
ROW = {"q": "Q?", "a": 7}
MISSING, ARRAY, UNLETTERED = "may be missing values", "without commas", "No choices are lettered"

# The file and its [columns], then the answers, the first task's facts and a warning.
ACCEPTED = {
    "pattern over an assertion": (
        ("t.csv", "q,__expected\nQ?,icontains:gato", COLON),
        (["gato"], None, "promptfoo assertions"),
    ),
    "pattern over equals": (
        ("t.csv", "q,__expected\nQ?,equals: 4", COLON),
        ([4], None, "promptfoo assertions"),
    ),
    "pattern over every cell alike": (
        ("t.csv", "q,__expected\nQ?,equals: 12:30\nR?,icontains:gato", COLON),
        (["12:30", "gato"], None, "promptfoo assertions"),
    ),
    "braces in a pattern": (
        ("t.csv", "q,a\nQ?,{sum}=12", QA | {"expected_pattern": r"{sum}=(\d{1,3})"}),
        ([12], None, ""),
    ),
    "error code": (("t.csv", "q,a\nQ?,#DIV/0!", QA), (["#DIV/0!"], None, MISSING)),
    "error code with a schema": (
        ("t.jsonl", lines(task("#REF!", answer_schema=answering("string"))), {}),
        (["#REF!"], None, MISSING),
    ),
    "NaN": (
        ("t.csv", "instruction,expected\nQ?,NaN\nR?,4", {"numbers": "1,234.5"}),
        (["NaN", 4], None, MISSING),
    ),
    "printed array": (("t.csv", "q,a\nQ?,[0 1 2]", QA), (["[0 1 2]"], None, ARRAY)),
    "picked array": (
        ("t.jsonl", lines({"q": "Q?", "expected": "out: array([1])"}), COLON),
        (["array([1])"], None, ARRAY),
    ),
    "forbidden array": (
        ("t.csv", "instruction,expected,bad\nQ?,x,[0 1]", {"forbidden": "bad"}),
        (["x"], None, ""),
    ),
    "string in another locale": (
        ("t.jsonl", lines(task("1,5")), {"numbers": "1,234.5"}),
        (["1,5"], None, "`numbers` cannot read"),
    ),
    "string by its schema": (
        ("t.jsonl", lines(task("12", answer_schema=answering("string"))), {"numbers": "1,234.5"}),
        (["12"], None, ""),
    ),
    "cell by its schema": (
        ("t.csv", 'instruction,expected,answer_schema\nQ?,[True],"{""type"": ""string""}"', {}),
        (["[True]"], None, ""),
    ),
    "choices as facts": (
        ("t.jsonl", lines(task(2, choices=["x", "y"])), {"facts": "choices"}),
        ([2], ["x", "y"], UNLETTERED),
    ),
    "choices and a number's schema": (
        (
            "t.jsonl",
            lines(task(1, choices=["x", "y"], answer_schema=answering("integer"))),
            {"facts": "choices"},
        ),
        ([1], ["x", "y"], UNLETTERED),
    ),
    "options as facts": (
        ("t.jsonl", lines(task("Z", options=["x", "y"])), {"facts": "options"}),
        (["Z"], ["x", "y"], UNLETTERED),
    ),
    "numbered facts": (
        ("t.csv", "instruction,1,2,expected\nQ?,30,20,F", {"facts": ["1", "2"]}),
        (["F"], {"1": 30, "2": 20}, UNLETTERED),
    ),
    "unmapped choices": (
        ("t.jsonl", lines(ROW | {"choices": ["x", "y"]}), QA),
        ([7], None, UNLETTERED),
    ),
    "unmapped broken choices": (
        ("t.csv", 'q,choices,a\nQ?,"[""x",7', QA),
        ([7], None, UNLETTERED),
    ),
    "messages beside turns": (
        ("t.jsonl", lines(TALK, TALK), {"turns": "talk"}),
        ([7, 7], None, "never sent: messages"),
    ),
    "years under a title": (
        ("t.csv", "Sales,,\ninstruction,2023,expected\nQ?,30,7", {"facts": ["2023"]}),
        ([7], {"2023": 30}, ""),
    ),
    "digits under a title": (
        ("t.csv", "Quiz\n1;2\nQ?;7", {"instruction": "1", "expected": "2"}),
        ([7], None, "line 3"),
    ),
    "digits under a padded title": (
        ("t.csv", "Quiz,\n1,2\nQ?,7", {"instruction": "1", "expected": "2"}),
        ([7], None, "line 3"),
    ),
    "tasks like a chat": (
        (
            "t.json",
            json.dumps({"items": [{"role": "user", "content": "Q?", "a": 7}]}),
            QA | {"instruction": "content"},
        ),
        ([7], None, ""),
    ),
    "tasks like promptfoo's": (
        ("t.json", json.dumps({"prompts": [ROW], "tests": ["smoke"]}), QA),
        ([7], None, ""),
    ),
    "tasks beside no tests": (
        ("t.yaml", "prompts:\n- {q: 'Q?', a: 7}\ntests: []", QA),
        ([7], None, ""),
    ),
    "a task like a data frame": (
        (
            "t.json",
            json.dumps({"columns": "Q?", "data": [[1, 2]]}),
            {"instruction": "columns", "expected": "data"},
        ),
        ([[[1, 2]]], None, ""),
    ),
}


@pytest.fixture
def read(study):
    def preflight(name, content, columns):
        made = study(name, columns=columns)
        made.write(name, content)
        warnings = " ".join(made.preflight()["warnings"])
        return [turn for each in made.plan["tasks"] for turn in each["turns"]], warnings

    return preflight


@pytest.mark.parametrize("case", ACCEPTED)
def test_a_setting_wins_over_a_guess_that_would_refuse_the_file(read, case):
    file, (answers, facts, warning) = ACCEPTED[case]
    turns, warnings = read(*file)
    message = json.loads(turns[0]["messages"]["json"])
    assert [turn["expected"]["answer"] for turn in turns] == answers
    assert (message["instruction"], message.get("facts")) == ("Q?", facts)
    assert warning in warnings


KEPT = [
    (("t.csv", "q,__expected\nQ?,equals: at:noon", COLON), ["noon"]),
    (("t.jsonl", lines(task(1, choices=["x", "y"])), {"facts": "choices"}), ["B"]),
    (("t.csv", "Q?,7\n1,2\nR?,8", {"instruction": "1", "expected": "2"}), [7, 8]),
    (("t.json", json.dumps({"prompts": ["x"], "tests": [ROW], "q": "R?", "a": 8}), QA), [7]),
    (
        (
            "t.csv",
            'q,c1,c2,a,answer_schema\nQ?,red,tan,1,"{""type"": ""string""}"',
            QA | {"choices": ["c1", "c2"]},
        ),
        ["B"],
    ),
]


@pytest.mark.parametrize(("file", "answers"), KEPT)
def test_a_guess_that_fits_the_whole_file_stands(read, file, answers):
    assert [turn["expected"]["answer"] for turn in read(*file)[0]] == answers


REFUSED = [
    (("t.jsonl", lines({"messages": CHAT, "Turns": [], "TURNS": []}), {}), "more than one field"),
    (
        ("t.csv", "q,__expected\nQ?,icontains:gato", QA | {"expected": "__expected"}),
        "'icontains' cannot be scored.*`expected_pattern`",
    ),
    (("t.csv", "q,__expected\nQ?,icontains:gato\nR?,Rome", COLON), "line 3: .* finds nothing"),
    (("t.csv", "instruction,expected\nQ?,#DIV/0!", {}), "missing answers"),
    (("t.csv", "instruction,expected\nQ?,[0 1 2]", {}), "looks like data"),
    (("t.csv", "q,a\nQ?,['x' 'y']", QA), "looks like data"),
    (("t.csv", 'q,a\nQ?,"1,5"', QA | {"numbers": "1,234.5"}), "more than one way"),
    (("t.jsonl", lines(ROW | {"choices": ["x", "y"], "a": 2}), QA), "first_choice = 1"),
    (("t.jsonl", lines(ROW | {"choices": ["x", "y"]}), QA | {"choices": "choices"}), "picks none"),
    (("t.jsonl", lines(ROW | {"choices": ["x", "y"]}), QA | {"first_choice": 1}), "picks none"),
]


@pytest.mark.parametrize(("file", "cause"), REFUSED)
def test_what_no_setting_explains_is_refused(read, file, cause):
    with pytest.raises(InputError, match=cause):
        read(*file)
