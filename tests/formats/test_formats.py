import ast
import csv
import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.provider import error
from support.studies import lookups
from urusilla_core import InputError
from urusilla_core.base import canonical
from urusilla_core.formats import python_literals, read, registry, render

AWKWARD = [
    *("007", "3.10", "1e3", "true", "False", "null", "None", "no", "~", "", " ", " a ", "-", "- a"),
    *("a,b", "a, b", "a|b", "a\\|b", "a\nb", "a\n\nb", "a\r\nb", "a: b", "a:", "a; b", "(a)", "#a"),
    *('"', 'say "hi"', "it's", "\\", "[1]", "{}", "2026-01-02", "é預😀", "\x85\u2028\x00", "kind"),
    *(None, True, False, 0, -1, 2**70, -(2**70), 3.1, 1.0, 1e-7, 1e22),
]
texts = st.sampled_from([each for each in AWKWARD if isinstance(each, str)]) | st.text(max_size=6)
scalars = st.sampled_from(AWKWARD) | texts | st.integers() | st.floats(-1e300, 1e300)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
tables = st.lists(texts, min_size=1, max_size=3, unique=True).flatmap(
    lambda header: st.lists(
        st.fixed_dictionaries(dict.fromkeys(header, scalars)), min_size=1, max_size=3
    )
)
flat = tables | st.dictionaries(texts, scalars | tables, min_size=1, max_size=3)
DATA_FORMATS = registry.data_formats()


@pytest.mark.parametrize("name", DATA_FORMATS)
@given(values | flat)
def test_every_value_comes_back(name, value):
    assert canonical.same(read(name, render(name, value)), value)


@pytest.mark.parametrize("name", [name for name in DATA_FORMATS if name != "raw"])
def test_an_awkward_table_needs_no_json_in_its_place(name):
    table = {"note": "a, b", "rows": [{"n": n, "value": v} for n, v in enumerate(AWKWARD)]}
    form = registry.find(name)
    assert canonical.same(form.read(form.render(table)), table)


@pytest.mark.parametrize("name", ["csv", "markdown"])
@given(flat)
def test_the_table_formats_carry_every_flat_value(name, value):
    form = registry.find(name)
    assert canonical.same(form.read(form.render(value)), value)


ROWS = {
    "depot": "North",
    "rows": [{"id": "007", "kg": 3.1, "ok": None}, {"id": "a|b", "kg": 2, "ok": True}],
}


@pytest.mark.parametrize(
    ("name", "text"),
    {
        "csv": 'depot: North\nrows:\nid,kg,ok\n"007",3.1,null\na|b,2,true',
        "markdown": 'depot: North\nrows:\n|id|kg|ok|\n|-|-|-|\n|"007"|3.1|null|\n|a\\|b|2|true|',
        "toon": 'depot: North\nrows[2]{id,kg,ok}:\n  "007",3.1,null\n  a|b,2,true',
        "yaml": 'depot: North\nrows:\n- id: "007"\n  kg: 3.1\n  ok: null\n'
        "- id: a|b\n  kg: 2\n  ok: true",
        "raw": "depot: North\nrows: id 007, kg 3.1, ok null; id a|b, kg 2, ok true",
        "python": repr(ROWS),
        "json": json.dumps(ROWS, separators=(",", ":")),
        "json-pretty": json.dumps(ROWS, indent=2),
        "urusilla-lean": '{"act":"ASSERT","body":{"kind":"claim","predicate":"data","arguments":['
        + json.dumps(ROWS, separators=(",", ":"))
        + "]}}",
    }.items(),
    ids=lambda text: text[:13],
)
def test_what_each_format_writes(name, text):
    assert render(name, ROWS) == text


def test_our_csv_is_csv_to_another_reader():
    rows = [{"a": 'x, "y"\nz', "b": "007"}]
    assert list(csv.DictReader(io.StringIO(render("csv", rows)))) == rows


@given(values)
def test_python_literals_agree_with_python(value):
    assert python_literals.parse(repr(value)) == ast.literal_eval(repr(value))


@pytest.mark.parametrize(
    "text", ["__import__('os')", "[1+1]", "{1: 2}", "[true]", "'a", "[" * 10**5]
)
def test_only_plain_python_data_is_read(text):
    with pytest.raises(InputError, match="not valid python"):
        read("python", text)


@pytest.mark.parametrize("value", [float("nan"), {1: 2}, {"a": {1}}, "\ud800"])
def test_only_json_data_is_rendered(value):
    with pytest.raises(InputError, match="Only JSON data"):
        render("toon", value)


def test_a_value_that_a_format_cannot_carry_goes_as_json_and_is_counted(study, provider, cli):
    tasks = lookups(2)
    tasks[1]["facts"]["depot"] = {"at": {"x": 1}}
    made = study(tasks, formats=["python", "csv"])
    assert "facts of 1 of 2 message(s)" in " ".join(made.preflight()["warnings"])
    assert made.run()["arms"]["csv"]["sent_as_json"] == 1
    assert (
        sum(r.prompt.startswith(canonical.minified(tasks[1]["facts"])) for r in provider.requests)
        == 1
    )
    assert "as minified JSON" in cli("report", made, "--details").words


PLUGIN = """
import json
from urusilla_core.formats import CannotCarry

class Mine:
    def render(self, value):
        {render}

    def read(self, text):
        {read}
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    def install(render="return json.dumps(value)", read="return json.loads(text)"):
        (info := tmp_path / "site" / "mine-1.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
        (info / "entry_points.txt").write_text("[urusilla_lab.formats]\nmine = my_format:Mine\n")
        (info.parent / "my_format.py").write_text(PLUGIN.format(render=render, read=read))
        monkeypatch.syspath_prepend(info.parent)

    yield install
    sys.modules.pop("my_format", None)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"render": "raise KeyError('x')"}, "raised KeyError: 'x' in render()"),
        ({"render": "raise SystemExit(0)"}, "raised SystemExit: 0 in render()"),
        ({"render": "self.kept = value; return 'x'", "read": "return self.kept"}, "cannot read"),
        ({"read": "pass\n    teaching = property(lambda _: 1 / 0)"}, "cannot be loaded (Zero"),
        ({"read": "pass\n    teaching = chr(0xD800)"}, "`teaching` that is not text"),
        ({"render": "return 1"}, "other than text"),
        ({"render": "syntax error"}, "cannot be loaded (SyntaxError"),
        ({"read": "return 1 / 0"}, "read() raised ZeroDivisionError"),
        ({"render": "value.clear(); return '{}'"}, "does not round-trip"),
    ],
)
def test_a_faulty_plugin_gets_one_message_before_any_call(study, cli, plugin, fault, cause):
    plugin(**fault)
    done = cli("preflight", study(formats=["json", "mine"]))
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert cause in done.err
    assert "Correct my_format:Mine" in done.err


def test_a_plugin_that_prints_spoils_no_json(study, cli, plugin):
    plugin(render="print('noise'); return json.dumps(value)")
    made = study(formats=["json", "mine"])
    code = json.loads(cli("preflight", made, "--json").out)["approval_code"]
    made.preflight()
    done = cli("run", made, "--adapter", "autogen", "--approve", code, "--json")
    assert json.loads(done.out)["complete"]


def test_a_plugin_whose_text_varies_is_named(study, provider, cli, plugin):
    plugin(render="Mine.n = getattr(Mine, 'n', 0) + 1; return json.dumps(value, indent=Mine.n)")
    made = study(formats=["json", "mine"])
    made.preflight()
    done = cli("run", made, "--adapter", "autogen", "--approve", made.code)
    assert "the mine arm's messages no longer come out as in plan.json" in done.err
    assert provider.requests == []


def test_a_run_outlives_its_plugin(study, provider, plugin, cli, tmp_path):
    plugin()
    made = study(formats=["json", "mine"])
    provider.script = lambda r: error(401) if r.number == 3 else made.answer(r)
    made.preflight()
    command = ("run", made, "--adapter", "autogen", "--approve", made.code)
    assert cli(*command).status == 4
    (tmp_path / "site/mine-1.dist-info/entry_points.txt").unlink()
    assert [cli(*command).status, cli("verify", made).status] == [0, 0]
    assert "no format named 'mine'" in cli("preflight", made).err
