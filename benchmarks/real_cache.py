"""Our projected cached share, beside the counts that a real server gave for the same calls.

python benchmarks/real_cache.py STUDY_FOLDER

The study is one that real_actions.py has run. Its journal is rewritten as a log, and audited.
"""

import json
import sys
import tempfile
from pathlib import Path

import urusilla_core
from urusilla_core.chat import openai
from urusilla_core.lab.seam import analyse
from urusilla_core.running.journal.folder import open_run


def main(study: Path) -> None:
    analysis, calls = analyse(open_run(study)), {}
    for step in (step for job in analysis.state.jobs() for step in job.steps):
        for attempt in step.attempts:
            calls[attempt.seq] = openai.write_request(step.ask.request(analysis.run.plan)) | {
                "response": {"message": openai.write_message(attempt.settled.message())},
                "usage": attempt.settled.usage,
            }
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log.jsonl")
        log.write_text("".join(json.dumps(calls[seq]) + "\n" for seq in sorted(calls)))
        cache = urusilla_core.audit(log)["cache"]
    print(
        f"{len(calls)} calls: the server cached {cache['reported_percent']}% of the input, and our "
        f"rule gives {cache['cacheable_percent']}%"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
