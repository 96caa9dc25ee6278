import json

import pytest

from urusilla_core.lab.evidence.trace import Monitor, TraceContract, TraceEvent

RELEASES = ["export", "approval", "export", "tick"]


@pytest.fixture
def trace(cli, tmp_path):
    def check(events, *flags):
        lines = (
            json.dumps(e if isinstance(e, dict) else {"tick": n, "event": e})
            for n, e in enumerate(events)
        )
        (tmp_path / "t.jsonl").write_text("\n".join(lines))
        return cli(
            "trace",
            "t.jsonl",
            "--trigger",
            "export",
            "--response",
            "approval",
            "--within",
            2,
            *flags,
        )

    return check


@pytest.mark.parametrize("tail", [0, 1])
def test_a_short_tail_loses_the_owed_approval(trace, tail):
    assert trace(RELEASES, "--tail", tail).out == (
        "Distinguished. Witness: Complete at tick 4\n"
        "The full record reads Violated/Complete, the shortened one Satisfied/Complete.\n"
    )


@pytest.mark.parametrize("flags", [["--tail", 2], ["--tail", 3], ["--tail", 9], ["--table"]])
def test_longer_tails_and_the_table_have_no_witness(trace, flags):
    shown = trace(RELEASES, *flags).out
    assert shown.startswith("NoWitnessWithinBound over 7 continuations")
    assert "equivalent" not in shown


def test_the_bound_limits_what_is_found(trace):
    assert "over 1 continuations" in trace(RELEASES, "--tail", 0, "--bound", 0).out
    assert "over 15 continuations" in trace(RELEASES, "--table", "--bound", 3).out


def test_a_table_of_open_duties_forgets_an_earlier_breach(trace):
    assert "the empty continuation" in trace(["export", "x", "x"], "--table").out


@pytest.mark.parametrize(
    ("events", "reading"),
    [
        ([(0, "a"), (2, "b"), (3, "Complete")], "Satisfied/Complete"),
        ([(0, "a"), (3, "b")], "Violated/Active"),
        ([(0, "a"), (2, "x")], "Violated/Active"),
        ([(0, "b"), (1, "a"), (2, "Complete")], "Violated/Complete"),
        ([(0, "a"), (1, "a"), (2, "b")], "Unknown/Active"),
        ([(0, "Complete"), (1, "a"), (9, "x")], "Satisfied/Complete"),
    ],
)
def test_the_monitor(events, reading):
    assert (
        Monitor(TraceContract("a", "b", 2)).reading_after([TraceEvent(*each) for each in events])
        == reading
    )


@pytest.mark.parametrize(
    ("events", "flags", "cause"),
    [
        ([{"tick": "0", "event": "a"}], [], "line 1: write it like"),
        (["a", "a", {"tick": 0, "event": "a"}], [], "line 3: the tick goes back"),
        ([], [], "no events"),
        (RELEASES, ["--bound", 99], "0 to 14"),
    ],
)
def test_bad_traces(trace, events, flags, cause):
    done = trace(events, "--table", *flags)
    assert (done.status, cause in done.err) == (2, True)
