"""Credentials as tools print them. In each text, § stands for one that is made up here."""

import json
import random
import string

import pytest

from urusilla_core.base import masking, redaction
from urusilla_core.base.masking import masked, own_secrets

PRINTED = [
    "mysql -u root -p§ shop",
    "sshpass -p § ssh deploy@host",
    "docker login -u bob -p § registry.example",
    "redis-cli -h cache -a § ping",
    "curl -u bob:§ https://api.example/v1",
    "tool --api-key § --verbose",
    "tool --token=§",
    "requirepass §",
    "CREATE USER 'a'@'%' IDENTIFIED BY '§';",
    "ALTER ROLE app ENCRYPTED PASSWORD '§'",
    '<add key="DbPassword" value="§" />',
    "<key>Password</key>\n<string>§</string>",
    '<input name="password" type="text" value="§">',
    "<tr><td>Password</td><td>§</td></tr>",
    "{&quot;password&quot;:&quot;§&quot;}",
    "next=login%3Fpassword%3D§%26a%3D1",
    '{"value": "§", "name": "DB_PASSWORD"}',
    '{"Key": "api_key", "Value": "§"}',
    'variable "db_password" {\n  default = "§"\n}',
    "The password is §.",
    "The password for the admin account is §",
    "Your temporary password has been set to § today",
    "Password for bob@host: §",
    "Your API key: §",
    "password\n§\n",
    "│ password │ § │",
    "password\t§",
    "//registry.example/:_authToken=§",
    '{"auths": {"r.example": {"auth": "§"}}}',
    "client-key-data: §",
    "stripe_key: §",
    "DB_PASS=§",
    "REDIS_PW=§",
    'psk="§"',
    "app:§@tcp(db:3306)/shop",
    "db.example:5432:shop:app:§",
    "Server=db;Uid=sa;Pwd=§;",
    'os.environ.setdefault("DB_PASSWORD", "§")',
    'conn.setPassword("§");',
    ":password => '§'",
    "SET PASSWORD = '§'",
    "setx API_TOKEN §",
    "$env:API_TOKEN = '§'",
    "id,user,password\n1,ann,§\n",
    "db:\n  password: |\n    §\n",
    "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIEowIBAAKCAQEAabcdefghijkl§\nand it was cut off",
]
ORDINARY = [
    "It starts with -----BEGIN PRIVATE" + " KEY----- and then come the orders: 1, 2 and 3.",
    "Between -----BEGIN PRIVATE" + " KEY----- and -----END PRIVATE KEY----- stands the key.",
    "commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
    '{"id": "call_Ab3dE9fGh1JkLmN0pQrStUv2Wx", "doc_id": "1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74Og"}',
    "https://docs.example/document/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms/edit",
    "AbstractSingletonProxyFactoryBean2 and test_that_a_long_name_is_kept_as_it_is_2",
    "src/components/UserProfile/AvatarUploader/index2",
    "The password is hashed with sha256, and the token is valid for 3600s.",
    "Reset the password for user42 tomorrow.",
    "A password reset link went to ann2@example.com",
    '{"required": ["password", "address1"]}',
    "SELECT password, address1 FROM users",
    "password VARCHAR(255) NOT NULL",
    "docker run -p 8080:80 app && mkdir -p build/out",
    "DB_PASSWORD=${DB_PASSWORD} API_TOKEN=$API_TOKEN",
    "client = Client(token=settings.token, password=db_password)",
    "SSL_KEY=/etc/ssl/private/server.key MODEL_KEY=claude-sonnet-4-5-20250929",
    '{"idempotency_key": "a81Bc92dE7f3G1h5", "primary_key": "order_id", "author": "Ann Lee 3rd"}',
    "The passenger ZFA04Y passed gate B12 with the key card.",
    "git checkout sk-fix-login-bug",
]


def made_up(seed, length=20):
    rng = random.Random(seed)
    letters = rng.choices(string.ascii_letters + string.digits, k=length - 3)
    return "".join(["q7Z", *letters])


def quoted(text, depth):
    for _ in range(depth):
        text = json.dumps({"stdout": text})
    return text


def check_masked(texts, depth):
    leaks = []
    for number, text in enumerate(texts):
        secret = made_up(number)
        given = quoted(text.replace("§", secret), depth)
        for safe in (masked(given), redaction.for_publication(given)[0]):
            if secret[3:] in safe:
                leaks.append(text)
            if depth:
                json.loads(safe)
    assert leaks == []


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_a_credential_is_masked_in_any_syntax_at_any_depth_of_quoting(depth):
    check_masked(PRINTED, depth)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_ordinary_text_stays(depth):
    texts = [quoted(text, depth) for text in ORDINARY]
    assert [masked(text) for text in texts if masked(text) != text] == []


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_the_shared_cases(data, depth):
    cases = json.loads((data / "field/secret-cases.json").read_text())
    check_masked(cases["masked"].values(), depth)
    kept = [quoted(text, depth) for text in cases["kept"].values()]
    assert list(map(masked, kept)) == kept


def test_a_long_random_string_is_masked_without_any_name():
    texts = [f"Use {made_up(seed, 32 + seed % 30)} from now on." for seed in range(300)]
    assert sum(masked(text) != "Use [REDACTED] from now on." for text in texts) <= 3


def test_a_value_of_the_processs_own_secret_variables_is_masked_anywhere(monkeypatch):
    text = "It printed plum-tree-42, then o%2Fpen9sesame and postgres."
    assert masked(text) == text
    monkeypatch.setenv("SHOP_PASSWORD", "plum-tree-42")
    monkeypatch.setenv("MY_TOKEN", "o/pen9sesame")
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    own_secrets.read.cache_clear()
    masking.start_request()
    assert masked(text) == "It printed [REDACTED], then [REDACTED] and postgres."


def test_what_is_published_or_imported_goes_through_the_same_masker():
    key = "sk-" + made_up(1)
    safe, paths = redaction.mask_document({"note": '{"password": "abc123"}', "by": {key: 1}})
    assert ("abc123" in str(safe), key in str(safe)) == (False, False)
    assert paths == ["$.note", "$.by.[REDACTED]0"]
