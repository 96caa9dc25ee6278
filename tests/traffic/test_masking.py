"""Tables, blocks, pairs and URLs are masked, in steps too short for the app to notice."""

import json
import re
import sys
import time

import pytest
import yaml

from urusilla_core.runtime.masking import masked
from urusilla_core.runtime.masking.scanning import _PIECE, STEP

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


@pytest.mark.parametrize(
    ("start", "unit"),
    [("", "Café au lait. "), ("http://a ", "plain words "), ("password=", "x"), ("key: {", " ")],
)
def test_no_call_on_a_long_text_keeps_other_threads_waiting(start, unit):
    def watch(frame, event, function):
        if event == "c_call":
            began[0] = time.thread_time()
        elif event == "c_return" and isinstance(function.__self__, re.Pattern):
            taken.append(time.thread_time() - began[0])

    text, began, taken = start + unit * (10_000_000 // len(unit)), [0], []
    sys.setprofile(watch)
    try:
        masked(text)
    finally:
        sys.setprofile(None)
    assert max(taken) < 0.02
