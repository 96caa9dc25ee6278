"""Each quick way of doing something gives what the plain way gives."""

import asyncio
import errno
import json
import os
import sys
from types import SimpleNamespace

import pytest
import tiktoken
from hypothesis import example, given
from hypothesis import strategies as st

from urusilla_core import RunStopped
from urusilla_core.base import canonical, tokens
from urusilla_core.running.journal.file import read_journal
from urusilla_core.running.journal.writer import Writer

BLANKS = list("   \t\v\f\x85\xa0\u1680\u2003\u2028\u202f\u205f\u3000")
NOT_BLANKS = [*"\n\r\x1c\u200b\ufeffaB1/.(\u0301預", "'s", "the"]


def test_tokens_are_counted_as_tiktoken_counts_them(data):
    published, count = tiktoken.get_encoding("o200k_base"), tokens.counter()
    tasks = (data / "tasks/gsm8k-first-30.jsonl").read_text()
    indented = json.dumps([json.loads(line) for line in tasks.splitlines()], indent=4)

    @given(st.lists(st.lists(st.sampled_from(BLANKS + NOT_BLANKS)).map("".join)))
    @example([tasks, indented, "", "Ünï 預算 I'LL <|endoftext|>\r\n\n", "a" * 3 + " " * 900 + "b"])
    @example([f"a{one}{other}b" for one in BLANKS + NOT_BLANKS for other in BLANKS + NOT_BLANKS])
    def check(texts):
        wanted = [(text, len(published.encode_ordinary(text))) for text in texts]
        assert [(text, count(text)) for text in texts] == wanted
        with count.counting(texts) as counts:
            pass
        assert counts == dict(wanted)

    check()


@pytest.mark.parametrize(
    "text",
    [
        *(
            "1.0",
            "-0",
            "-0.0",
            "1e22",
            "1e-7",
            "0.1",
            str(2**70),
            str(-(2**64)),
            "true",
            '"\\u00e9"',
        ),
        *('{"b":1,"a":[null,{}]}', '"\\ud800"', '"\x7f\u2028"', "[1]\n", " [1]"),
    ],
)
def test_json_is_read_as_the_standard_library_reads_it(text):
    assert repr(canonical.parse(text)) == repr(json.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        '{"a":1,"a":1}',
        '[{"a":1,"b":2,"a":3}]',
        "1e999",
        "NaN",
        '"\x01"',
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_minified_json_is_read_as_strictly_as_any_other(text):
    with pytest.raises(ValueError, match=r"twice|finite|control|deeply"):
        canonical.parse(text)


def test_a_long_plans_digest_is_that_of_its_whole_document(study):
    made = study("builtin:lookup", task_count=401)
    assert made.preflight()["plan_sha256"] == canonical.digest(made.plan)


@pytest.fixture
def clock(monkeypatch):
    """The writer's clock, which stands still until a test moves it."""
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(sys.modules[Writer.__module__], "time", clock)
    return clock


@pytest.fixture
def reserve_many(study, clock):
    """Makes 1,000 reservations at once. `after_sync` is told the journal's size with each one."""
    made = study()
    made.run()
    path = made.run_folder / "journal.jsonl"
    call = read_journal(path)[0].attempts[2].call
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    writer = Writer(path, *read_journal(path))

    async def reserve(after_sync):
        writer.append(call)
        size = path.stat().st_size
        await writer.sync()
        return after_sync(size)

    async def reserve_all(after_sync):
        calls = (reserve(after_sync) for _ in range(1000))
        return await asyncio.gather(*calls, return_exceptions=True)

    yield lambda after_sync: asyncio.run(reserve_all(after_sync))
    writer.close()


@pytest.mark.parametrize("seconds", [0, 0.1], ids=["quick disk", "slow disk"])
def test_busy_calls_share_fsyncs_and_none_goes_on_before_its_own(
    reserve_many, clock, seconds, monkeypatch
):
    synced, fsync = [0], os.fsync

    def watched_fsync(descriptor):
        size = os.fstat(descriptor).st_size
        fsync(descriptor)
        clock.now += seconds
        synced.append(size)

    monkeypatch.setattr(os, "fsync", watched_fsync)
    assert reserve_many(lambda size: synced[-1] >= size) == [True] * 1000
    assert len(synced) < 100


def test_no_call_goes_on_after_an_fsync_has_failed(reserve_many, monkeypatch):
    fsync = os.fsync

    def failing_once(_):
        monkeypatch.setattr(os, "fsync", fsync)
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", failing_once)
    assert {type(each) for each in reserve_many(lambda _: None)} == {RunStopped}
