"""Commands and flags. It imports nothing heavy, so `--help` is quick."""

import argparse

_EXIT_STATUS = (
    "Exit status: 0 done, whatever the result; 1 over --max-growth; 2 bad input or a failed "
    "check; 3 the gate is closed; 4 the run stopped early and can be resumed."
)


class _ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(parser.prog, version("urusilla-core"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="urusilla-lab",
        description=(
            "What is the cheapest thing that your agent can send, and still do its task safely?"
        ),
        epilog=_EXIT_STATUS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_ShowVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, text: str, folder: str = "", *, json: bool = False
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        if folder:
            added.add_argument("folder", metavar="DIR", help=folder)
        if json:
            added.add_argument("--json", action="store_true", help="print JSON alone on stdout")
        return added

    study, run_folder = "the study's folder", "a study, for its latest run, or a run folder"

    record = command("record", "run a Python program as it is, and record its model calls")
    record.usage = "%(prog)s LOG [--no-text] [--policy FILE [--share SHARE]] -- COMMAND ..."
    record.add_argument("log", metavar="LOG", help="the file to add the calls to")
    record.add_argument(
        "--no-text", action="store_true", help="keep each call's figures, and none of its words"
    )
    record.add_argument("--policy", metavar="FILE", help="also apply this policy")
    record.add_argument(
        "--share", type=float, help="of the conversations that get the policy, from 0 to 1"
    )
    audit = command(
        "audit", "show where a log's money goes, and what each change could save", json=True
    )
    audit.add_argument("logs", metavar="LOG", nargs="+", help="a log of model calls, or a folder")
    audit.add_argument("--html", metavar="FILE", help="also write a self-contained page")

    compare = command("compare", "judge whole conversations before and after a change", json=True)
    compare.add_argument(
        "logs", metavar="LOG", nargs="+", help="BEFORE AFTER, or one rollout's log"
    )
    compare.add_argument("--html", metavar="FILE", help="also write a self-contained page")
    compare.add_argument(
        "--margin", metavar="POINTS", type=float, default=3, help="of success that may be lost (3)"
    )
    compare.add_argument(
        "--price-after", metavar="PRICES", action="append", help="of AFTER, if its model differs"
    )
    compare.add_argument(
        "--max-growth",
        metavar="PERCENT",
        type=float,
        help="exit 1 if a conversation's cost, or without prices its tokens, grow by more",
    )

    init = command(
        "init", "write a study, from a sample or from your logs", "a folder for the study"
    )
    init.add_argument(
        "--from",
        dest="from_logs",
        metavar="LOG",
        nargs="+",
        default=[],
        help="make the tasks from these logs",
    )
    init.add_argument(
        "--score",
        metavar="METHOD",
        help="actions, replay or questions, instead of whichever suits the logged replies",
    )
    init.add_argument("--tasks", metavar="N", type=int, help="the most calls to draw (300)")
    init.add_argument("--seed", metavar="N", type=int, help="for another draw (0)")
    init.add_argument("--add", metavar="N", type=int, help="add up to N tasks to an existing study")
    init.add_argument("--try-model", metavar="NAME", help="test this model on the logged calls")
    init.add_argument("--try-effort", metavar="LEVEL", help="test this reasoning effort")
    init.add_argument("--judge", metavar="MODEL", help="let this model judge the prose replies")
    for each in (audit, compare, init):
        each.add_argument("--tools", metavar="FILE", help="tool definitions that the logs lack")
        each.add_argument(
            "--price",
            metavar="[MODEL:]PRICES",
            action="append",
            help="in place of list prices, per million: input=2.5,cached_input=0.25,output=10",
        )
        each.add_argument("--agent", metavar="NAME", help="use only this agent's calls")
        each.add_argument("--model", metavar="NAME", help="use only this model's calls")
        each.add_argument("--since", metavar="DATE", help="use only calls from this day on, in UTC")
        each.add_argument("--until", metavar="DATE", help="use only calls up to this day's end")
    audit.add_argument(
        "--policy", metavar="FILE", action="append", default=[], help="also price this policy"
    )
    audit.add_argument("--write-policy", metavar="FILE", help="write what can be shipped now")
    init.add_argument("--lab", action="store_true", help="preregister a chain for the Interop Lab")

    fetch = command("fetch", "download and cache the Capsule and the tokenizer")
    fetch.add_argument("--capsule-url", metavar="URL", help="a mirror of the Capsule")
    fetch.add_argument("--tokenizer-url", metavar="URL", help="a mirror of o200k_base")

    preflight = command(
        "preflight", "freeze the plan and print the approval code, offline", study, json=True
    )

    run = command("run", "run an approved study, or resume it", study, json=True)
    run.add_argument(
        "--adapter",
        metavar="NAME",
        required=True,
        help="your framework, as preflight lists it; A,B gives one a hop",
    )
    run.add_argument("--approve", metavar="CODE", help="preflight's code; a terminal asks for it")
    run.add_argument("--concurrency", metavar="N", type=int, default=1, help="calls at once (1)")
    run.add_argument("--client", metavar="MODULE:FACTORY", help="builds your own model client")

    report = command("report", "show a run, finished or not", run_folder, json=True)
    report.add_argument("--html", metavar="FILE", help="also write a self-contained page")
    report.add_argument("--policy", metavar="FILE", help="also write the advised arm's policy")
    report.add_argument("--csv", metavar="FILE", help="also write one row a trial")
    report.add_argument(
        "--conversations-per-month",
        metavar="N",
        type=int,
        help="show the monthly bill of an app's traffic",
    )
    report.add_argument(
        "--tasks-per-month", metavar="N", type=int, help="also give money per month"
    )

    for each in (audit, compare, preflight, run, report):
        each.add_argument("--details", action="store_true", help="print every figure too")

    verify = command("verify", "replay a run's digests, scores and ledger", run_folder, json=True)
    verify.add_argument("--digest", metavar="SHA256", help="a journal digest published earlier")

    convert = command("convert", "write a run as Lab or RunCase records", run_folder)
    formats = ("chain", "agent-result", "hf-result", "submission", "runcase")
    convert.add_argument("--to", choices=formats, required=True)
    convert.add_argument(
        "--output",
        metavar="PATH",
        required=True,
        help="a JSON file; a .md file for a submission to paste; a folder for runcase",
    )
    checklist = command("checklist", "the Lab board's ten criteria", run_folder, json=True)
    for each in (convert, checklist):
        each.add_argument(
            "--public-text", action="store_true", help="redacted text, not just digests"
        )
        each.add_argument("--preregistration-uri", metavar="URL", help="where you posted it")
        each.add_argument("--artifacts-uri", metavar="URL", help="where you publish the files")

    validate = command("validate", "check a Lab record, or one of our own files")
    validate.add_argument("file", metavar="FILE")

    trace = command("trace", "can a future tell a shortened trace from the full one?", json=True)
    trace.add_argument("file", metavar="FILE", help='lines of {"tick": 0, "event": "name"}')
    trace.add_argument("--trigger", metavar="EVENT", required=True, help="opens a duty")
    trace.add_argument("--response", metavar="EVENT", required=True, help="discharges one")
    trace.add_argument("--within", metavar="N", type=int, required=True, help="ticks allowed")
    shortening = trace.add_mutually_exclusive_group(required=True)
    shortening.add_argument("--tail", metavar="K", type=int, help="keep the last K events")
    shortening.add_argument("--table", action="store_true", help="keep the open duties")
    trace.add_argument("--bound", metavar="B", type=int, default=2, help="longest future (2)")

    importing = command("import", "add records to the local evidence library", json=True)
    importing.add_argument("files", metavar="FILE", nargs="+")
    for each in (validate, importing):
        each.add_argument("--schemas", metavar="DIR", help="the folder of RunCase's schemas")
    board = command("board", "list the evidence library", json=True)
    board.add_argument(
        "--html", metavar="PATH", help="also write pages: a folder, or the index file"
    )
    for each in (importing, board):
        each.add_argument("--library", metavar="DIR", help="instead of your user data folder")

    demo = command("demo", "the whole loop on a small local model, with no key")
    demo.add_argument("folder", metavar="DIR", nargs="?", default="demo-study")
    demo.add_argument("--tasks", metavar="N", type=int, default=4, help="look-ups to run (4)")
    demo.add_argument("--model", metavar="NAME", help="a larger model, by its Hugging Face name")
    demo.add_argument(
        "--serve", metavar="PORT", type=int, help="only serve the model, until Ctrl-C"
    )
    return parser
