"""Tables, blocks, pairs and URLs are masked, in steps too short for the app to notice."""

import json
import re
import sys

import pytest
import yaml

from urusilla_core.base.masking import masked
from urusilla_core.base.masking.scanning import _PIECE, STEP

MASK = "[REDACTED]"
TEXTS = [
    " id | password | name\n----+----------+------\n  1 | hunter2  | ann\n  2 | hunter3  |\n(2)",
    "+----+----------+\n| id | password |\n+----+----------+\n|  1 | hunter2  |\n+----+----------+",
    "   id     name  password\n0   1  Ann Lee   hunter2\n1   2       Bo  hunter33\n\n[2 rows]",
    "   name password\nid              \n1   ann  hunter2",
    "NAME      PASSWORD   AGE\nAnn Lee   hunter2    3d\nbo        hunter3    4d",
    'name;password;price\r\n"Lee; A";hunter2;1,5\r\nbo;"hunter3";2\r\n',
    "Found:\nname\tpassword\nann\thunter2\n\thunter3\n\nname\tcity\nann\tLyon",
    "name,token\nann,hunter2000\nbo,USDC",
    "| name | api_key |\n|:--|--:|\n| a \\| b | hunter2 |",
    "shop:\n  users[2]{password,id}:\n    hunter2,7\n    hunter3,8\n  open: true",
    "headers = [('x-api-key', 'hunter2'), (b'accept', b'json'), (b'x-api-key', b'hunter3')]",
    "See [it](https://a.example/x?key=hunter2) or https://a.example/?v=1&sig=hunter3&page=2",
    "secrets = {db: hunter2, more: {mail: 'hunter3'}}; city = 'Lyon'",
    "db:\n  password: |\n    hunter2\n\n    hunter3\n  port: 5\n",
    "- private_key: >-\r\n    hunter2\r\n  user: ann\r\n",
    "secrets:\n  db: hunter2\n  more:\n    - hunter3\n    - mail: |\n        hunter4\ncity: Lyon",
]
HARMLESS = [
    "key,value\ncolour,blue\nsize,large",
    "name;page_token\nann;CiAKGjB1234",
    "   token  price\n0   USDC      1",
    "import secrets\nimport logging",
    "Enter your password here\nthen click on the button",
    "https://a.example/?page_token=CiAKGjB1234&sort_key=name&design=flat",
    "sorted(rows, key=len)",
    "description: |\n  Ask for the password.\n",
]
DATA = [
    {"columns": ["id", "password"], "rows": [[1, "hunter2"], [[2, "]"], 'hunter3"\\'], [3, None]]},
    {"columns": ["password", "n"], "index": [0, 1], "data": [["hunter2", 1], [20002, 2]], "n": 2},
    {"table": [["name", "api_key"], ["ann", "hunter2"]], "other": [["a", "b"]]},
    {"secrets": {"db": "hunter2", "in": [{"pin": 20002, "on": True}]}, "city": "Lyon"},
    {"headers": [["Authorization", "Basic hunter2"], ["x-api-key", "hunter3"], ["accept", "json"]]},
    [["x-api-key", "hunter3"], ["accept", "json"]],
    {"required": ["password", "email"], "columns": ["key", "token"], "rows": [["a", "USDC"]]},
]


def hidden(text):
    return re.sub(r"hunter\d+", MASK, text)


@pytest.mark.parametrize("text", TEXTS + HARMLESS)
def test_the_secrets_of_a_text_go_and_all_else_stays(text):
    assert masked(text) == masked(hidden(text)) == hidden(text)


def test_a_yaml_block_still_parses():
    text = masked("password: |\n  a: b\n  - c\nport: 5")
    assert yaml.safe_load(text) == {"password": f"{MASK}\n{MASK}\n", "port": 5}


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("spell", [json.dumps, lambda value: json.dumps(value, indent=1), repr])
@pytest.mark.parametrize("given", DATA)
def test_data_is_masked_alike_as_data_and_as_text(given, spell, depth):
    wanted = json.loads(re.sub(r'"(Basic )?hunter\d[\\"]*"|20002', f'"{MASK}"', json.dumps(given)))
    assert masked(given) == wanted
    given, wanted = spell(given), spell(wanted)
    for _ in range(depth):
        given, wanted = json.dumps({"body": given}), json.dumps({"body": wanted})
    assert masked(given) == wanted


def test_a_tools_schema_is_kept():
    schema = {"properties": {"secrets": {"type": "object"}, "by": {"enum": ["api-key", "oauth"]}}}
    assert masked(schema) == schema


@pytest.mark.parametrize(
    "secret",
    [
        "password=hunter2",
        "Bearer hunter2000",
        "-----BEGIN RSA PRIVATE" + " KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_secret_is_found_wherever_a_long_text_is_cut(secret):
    for shift in range(50):
        for cut in (_PIECE, STEP):
            assert "hunter" not in masked(f"{'.' * (cut - shift)} {secret} and more")


class Watched:
    """A pattern that notes how many characters each call gives it to read."""

    def __init__(self, pattern, sizes):
        self._pattern, self._sizes = pattern, sizes

    def __getattr__(self, name):
        def reading(text, start=0, end=sys.maxsize):
            self._sizes.append(min(end, len(text)) - start)
            return getattr(self._pattern, name)(text, start, end)

        return reading

    def sub(self, replacement, text):
        self._sizes.append(len(text))
        return self._pattern.sub(replacement, text)


@pytest.fixture
def sizes_read(monkeypatch):
    """Watches the patterns of every loaded module of ours, those in a dict too."""
    sizes = []
    modules = [vars(each) for name, each in sys.modules.items() if name.startswith("urusilla_core")]
    tables = [each for module in modules for each in module.values() if type(each) is dict]
    for table in modules + tables:
        for key, value in list(table.items()):
            if isinstance(value, re.Pattern):
                monkeypatch.setitem(table, key, Watched(value, sizes))
    return sizes


@pytest.mark.parametrize(
    ("start", "unit"),
    [("", "Café au lait. "), ("http://a ", "plain words "), ("password=", "x"), ("key: {", " ")],
)
def test_no_regex_is_given_much_of_a_long_text_at_once(sizes_read, start, unit):
    """Other threads wait for as long as one call of a regex takes."""
    text = start + unit * (1_000_000 // len(unit))
    masked(text)
    assert max(sizes_read) < 70_000
    assert sum(sizes_read) >= len(text) / 2  # or it was read by patterns that are not watched
