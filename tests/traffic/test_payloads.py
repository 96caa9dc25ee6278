"""What is rewritten in a message, and what must be left alone."""

import dataclasses
import enum
import json
import tracemalloc
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import count
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.studies import DATA
from urusilla_core.base import canonical, memo, tokens
from urusilla_core.chat import Message, Request
from urusilla_core.formats import read, registry, render
from urusilla_core.runtime.policy import payloads
from urusilla_core.runtime.policy.formatting import Formatting
from urusilla_core.runtime.policy.policy import Policy

ROWS = [{"id": 1, "city": "Lyon"}, {"id": 2, "city": "It's"}]
CSV = render("csv", ROWS)
CODE = [
    "jobs:\n  test:\n    include: DATA\n",
    "cat > a.json <<'END'\nDATA\nEND\n",
    "  def sites\n    DATA\n  end\n",
    ">>> sites()\nDATA\n",
    "body := `\nDATA\n`\n",
    '<script type="application/json">\nDATA\n</script>',
    "FROM python\nENV SITES DATA\n",
    "data/a.json: DATA\ndata/b.json: DATA",
    "*** Begin Patch\n DATA\n",
    "- DATA\n+ DATA\n",
    "console.log(sites);\nDATA\n",
]
PLAIN_LEADS = [
    "The API response came back with:",
    "Query on schema public returned:",
    "I checked the schema. Here are the rows:",
    "FROM ann@example.org",
    "RUN 3 gave:",
    "Check them (twice);\nthen sum:",
]
SHAPES = [
    "This is the format to be returned:\nDATA",
    "I need the result in the following format:\nDATA",
    "Extract the sites into this structure:\n```json\nDATA\n```",
    "Return your answer as:\nDATA",
    "Reply in the format below. Add nothing else.\nDATA",
    "<output_format>\nDATA\n</output_format>",
    "Input: Lyon\nOutput: DATA\n\nInput: Rome\nOutput:",
    "Reply with one of these:\nDATA\nor\nDATA",
    "Mein Antwortformat:\nDATA",
    "请按以下格式输出:\nDATA",
]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (repr(ROWS), CSV),
        (f"See {json.dumps(ROWS)} and [1] too.", f"See\n{CSV}\nand [1] too."),
        (f"```json\n{json.dumps(ROWS, indent=2)}\n```", f"```csv\n{CSV}\n```"),
        (f"{ROWS!r}\n\n{ROWS!r}", f"{CSV}\n---\n{CSV}"),
        (f"{ROWS!r}\n{ROWS!r}{ROWS!r}", f"{CSV}\n---\n{CSV}\n---\n{CSV}"),
        (f"```\n{ROWS!r}\n{ROWS!r}\n```", f"```\n{CSV}\n---\n{CSV}\n```"),
        (f"```sh\nls\n```\n{ROWS!r}\n```sh\nls\n```", f"```sh\nls\n```\n{CSV}\n```sh\nls\n```"),
        (f"Answer from this data: {ROWS!r}", f"Answer from this data:\n{CSV}"),
        (f"Tool output in JSON format: {ROWS!r}", f"Tool output in JSON format:\n{CSV}"),
        (f"orders = {ROWS!r}", None),
        (f"```python\n{ROWS!r}\n```", f"```csv\n{CSV}\n```"),
        (f"```json\n// orders\n{ROWS!r}\n```", f"```json\n// orders\n{CSV}\n```"),
        (f"```python\nfor row in {ROWS!r}:\n    send(row)\n```", None),
        (f"post(url, json={ROWS!r}, timeout=5)", None),
        (f"curl -d '{json.dumps(ROWS)}' $API", None),
        (f"Reply exactly like {json.dumps(ROWS)}", None),
        (f"Respond in this format:\n```json\n{json.dumps(ROWS)}\n```", None),
        (json.dumps([ROWS, ROWS])[:-9], None),  # cut off
        (f"[Decimal('1'), {ROWS!r}]", None),
        (json.dumps({"rows": ROWS, "at": {"x": 1}}), None),  # more than csv can carry
        (json.dumps(ROWS).replace("1", "0.12345678901234567890123"), None),
        (json.dumps(ROWS).replace('"city"', '"id"'), None),
        (json.dumps({"type": "object", "properties": {}, "title": "A schema"}), None),
        ('Reply like {"label": "yes"}', None),
        (f"{ROWS!r} Thanks, Bob", f"{CSV}\n---\nThanks, Bob"),
        (f"{ROWS!r}\n3,Evil,x", f"{CSV}\n---\n3,Evil,x"),
        (f"{ROWS!r}\n\nWell, which?", f"{CSV}\n\nWell, which?"),
        (f"Observation:{ROWS!r}", f"Observation:\n{CSV}"),
        (f"Found 2 orders (page 1): {ROWS!r}.", f"Found 2 orders (page 1):\n{CSV}\n."),
        (json.dumps(json.dumps(ROWS)), CSV),
        ("\n".join(map(json.dumps, ROWS)), CSV),
        (json.dumps([{"type": "text", "text": json.dumps(row, indent=1)} for row in ROWS]), CSV),
        (json.dumps([{"type": "text", "text": f"Found:\n{ROWS!r}"}]), f"Found:\n{CSV}"),
        (json.dumps([{"type": "text", "text": f"ROWS = {ROWS!r}\n"}]), None),
        (f"const rows = {json.dumps(ROWS)};", None),
        (f"rows = (\n    {ROWS!r}\n)", None),
        (f"import os\n\n{ROWS!r}", None),
        (f"export default {json.dumps(ROWS)}", None),
        (f"    12\t{json.dumps(ROWS)}\n    13\t{json.dumps(ROWS)}", None),
        (f"a/b.json:{json.dumps(ROWS)}", None),
        (f"b.json:3:  {json.dumps(ROWS)}", None),
        (f"@@ -1 +1,2 @@\n {json.dumps(ROWS)}\n+x", None),
        (f"Your answer must look like this:\n{json.dumps(ROWS)}", None),
        (f"Example output:\n\n{json.dumps(ROWS)}", None),
        (f"{json.dumps(ROWS)}\nGive the result in the same format.", None),
        (json.dumps([{"id": 1, "city": "Lyon\n2,Evil"}, {"id": 3, "city": "Oslo"}]), None),
        (f"The API's response:\n{ROWS!r}", f"The API's response:\n{CSV}"),
        *((f"{lead}\n{ROWS!r}", f"{lead}\n{CSV}") for lead in PLAIN_LEADS),
        (f"Information: {ROWS!r}", f"Information:\n{CSV}"),
        *((text.replace("DATA", json.dumps(ROWS)), None) for text in (*CODE, *SHAPES)),
        ("[" * 100_000 + repr(ROWS) + "]" * 100_000, None),
    ],
    ids=count(),
)
def test_what_is_rewritten(text, wanted):
    result = Formatting("csv").rewrite_text(text)
    assert result.text == (wanted or text)


PIECES = [
    *"[]{}'\",:\\\n 1",
    "None",
    "true",
    "\\ud800",
    "\ud800",
    "1e999",
    repr(ROWS),
    json.dumps(ROWS),
    "```",
]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_the_payload_finder_on_any_text(text):
    text, found = payloads.find(text)
    for start, end, value, _ in found:
        span = text[start:end]
        assert canonical.is_json(value)
        assert value == (
            json.loads(span)
            if span[1:].lstrip("{[ \n").startswith('"') and "'id'" not in span
            else read("python", span)
        )


def sent(name, content, role="tool"):
    request = Request((Message("system", "Help."), Message(role, content)))
    return Policy(format=name).rewrite(request).messages[1].text


def test_every_case_from_the_field(data):
    count_tokens = tokens.counter()
    for case in json.loads((DATA / "field/payload-cases.json").read_text()):
        content = original = case["content"]
        if isinstance(content, list):
            content, original = (
                [{"type": "text", "text": text} for text in content],
                "".join(content),
            )
        if case["want"] == "unchanged":
            assert {sent(name, content, case["role"]) for name in registry.data_formats()} == {
                original
            }
        text = sent("shortest", content, case["role"])
        for size in (len, count_tokens):
            assert size(text) <= size(original) * (0.85 if case["want"] == "shorter" else 1), case[
                "id"
            ]
        assert all(kept in text for kept in case.get("keeps", ())), case["id"]


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Paid:
    order: uuid.UUID
    at: datetime
    total: Decimal
    colour: Colour


class Refused(pydantic.BaseModel):
    day: date
    tags: tuple[str, ...]


PAID = Paid(uuid.UUID(int=1), datetime(2026, 3, 1, 9, 5, tzinfo=UTC), Decimal("3.10"), Colour.RED)
PAID_JSON = (
    '{"order":"00000000-0000-0000-0000-000000000001","at":"2026-03-01T09:05:00Z","total":3.10,'
    '"colour":"red"}'
)
REFUSED = Refused(day=date(2026, 3, 2), tags=("late", "it's"))
REFUSED_JSON = '{"day":"2026-03-02","tags":["late","it\'s"]}'


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (repr(PAID), f'{{"Paid":{PAID_JSON}}}'),
        (repr([PAID, PAID]), f'{{"Paid":[{PAID_JSON},{PAID_JSON}]}}'),
        (repr([PAID, REFUSED]), f'[{{"Paid":{PAID_JSON}}},{{"Refused":{REFUSED_JSON}}}]'),
        (str(REFUSED), REFUSED_JSON),
        ("[{'id': 1, 'x': __import__('os').getcwd()}, {'id': 2, 'x': 3}]", None),
        ("[{'id': 1, 'x': open('/etc/passwd')}, {'id': 2, 'x': Decimal('1')}]", None),
        ("[Paid(day=datetime.date(2026, 13, 1)), Paid(day=None)]", None),
    ],
    ids=count(),
)
def test_reprs_are_read_and_never_evaluated(text, wanted):
    assert sent("json", text) == (wanted or text)


@pytest.mark.parametrize("name", registry.data_formats())
def test_in_any_format_numbers_keep_their_digits_and_cells_stay_in_their_rows(name):
    text = sent(name, '[{"package": "a", "version": 3.10}, {"package": "b", "version": 1.50E+3}]')
    assert ("3.10" in text, "1.50E+3" in text) == (True, True)
    for line_break in "\n\r\u2028":
        rows = [{"id": 1, "note": f"fine{line_break}2,forged"}, {"id": 3, "note": "fine"}]
        assert not any(line.startswith("2,") for line in sent(name, json.dumps(rows)).splitlines())


cells = st.sampled_from(
    ["a", "a: b", "1", "a,b", "- x", "[2]:", '"', "", " x", "\n", None, True, 3]
)
values = st.recursive(
    cells | st.text(max_size=6) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.text("ab:, ", max_size=3), inner, max_size=3)
        | st.lists(st.fixed_dictionaries({"id": inner, "city": cells}), min_size=2, max_size=4)
    ),
    max_leaves=12,
)


@given(values, st.sampled_from([json.dumps, repr, canonical.minified]))
def test_shortest_reads_back_equal_and_is_never_longer(value, spell):
    shortest = render("shortest", value)
    assert canonical.same(read("shortest", shortest), value)
    assert len(shortest) <= len(canonical.minified(value))
    original = spell({"rows": value, "of": "a payload that is long enough to count"})
    if (text := sent("shortest", original)) != original:
        assert len(text) < len(original)
        assert canonical.same(read("shortest", text)["rows"], value)


def test_system_prompts_and_own_replies_stay_unless_they_are_the_only_message():
    def rewritten(*roles):
        request = Request(tuple(Message(role, repr(ROWS)) for role in roles))
        return [each.text == CSV for each in Policy(format="csv").rewrite(request).messages]

    assert rewritten("system", "user", "assistant", "tool") == [False, True, False, True]
    assert rewritten("system") == [True]


def test_a_message_past_the_stated_size_passes_unchanged(monkeypatch):
    monkeypatch.setattr(payloads, "MAX_CHARACTERS", len(repr(ROWS)))
    assert (sent("csv", repr(ROWS)), sent("csv", f"{ROWS!r} ")) == (CSV, f"{ROWS!r} ")


def test_no_history_is_too_long_to_be_remembered(monkeypatch):
    monkeypatch.setattr(memo, "_MOST_CHARACTERS", 1000)
    searched, find = [], payloads.find
    monkeypatch.setattr(payloads, "find", lambda text: searched.append(text) or find(text))
    policy, history = Policy(format="csv"), tuple(Message("user", str(n)) for n in range(5000))
    for length in (4990, 4995, 5000):
        policy.rewrite(Request(history[:length]))
    assert len(searched) == 5000


def test_a_shape_that_the_part_before_asks_for_is_left_alone():
    parts = [{"type": "text", "text": text} for text in ("Reply in this format:", repr(ROWS))]
    assert sent("csv", parts, "user") == f"Reply in this format:{ROWS!r}"


def test_a_file_that_travels_in_a_field_stays_a_text():
    given = {"path": "a.json", "content": json.dumps(ROWS, indent=1)}
    assert json.loads(sent("json", json.dumps(given))) == given


def test_a_field_beside_mcps_content_is_kept_though_it_is_false():
    given = {"content": [{"type": "text", "text": json.dumps(ROWS)}], "approved": False}
    assert json.loads(sent("json", json.dumps(given)))["approved"] is False


def test_a_repr_keeps_an_enums_name_and_a_times_zone():
    @dataclasses.dataclass
    class Ticket:
        state: enum.Enum
        at: datetime

    state = enum.Enum("State", "OPEN SHUT")
    zones = timezone(timedelta(hours=-5)), ZoneInfo("Europe/Oslo")
    rows = [Ticket(s, datetime(2026, 1, 2, tzinfo=z)) for s, z in zip(state, zones, strict=True)]
    assert json.loads(sent("json", repr(rows)))["Ticket"] == [
        {"state": "OPEN (1)", "at": "2026-01-02T00:00:00-05:00"},
        {"state": "SHUT (2)", "at": "2026-01-02T00:00:00[Europe/Oslo]"},
    ]


def test_a_path_to_drop_passes_through_the_name_of_a_class():
    text = "Customer(history='kept', cards=[Card(id=1, history='x'), Card(id=2, history='y')])"
    wanted = {"Customer": {"history": "kept", "cards": {"Card": [{"id": 1}, {"id": 2}]}}}
    assert json.loads(Formatting("json", ("cards.history",)).rewrite(text).text) == wanted


def test_no_long_cell_outlives_its_policy():
    tracemalloc.start()
    for number in range(20):
        rows = [{"id": 1, "text": f"{number}{'x' * 100_000}"}, {"id": 2, "text": "y"}]
        assert len(Formatting("shortest").rewrite(json.dumps(rows)).text) < len(json.dumps(rows))
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 1_000_000
