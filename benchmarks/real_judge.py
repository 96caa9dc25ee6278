"""The judge's own test on a real local model, with pairs made from the airline agent's replies.

URUSILLA_TEST_DATA=FOLDER python benchmarks/real_judge.py [MODEL]

It is a whole study. Only the judge is real: a script on loopback answers the arms as the log did.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import urusilla_core
from support import airline
from support.agents import AIRLINE, AIRLINE_TOOLS
from support.hosted import Hosted
from support.provider import Provider
from urusilla_core.cli.demo import process


def main(model: str, study: Path) -> None:
    with Provider(Hosted(airline.answer)) as provider, process.serving(print, model) as judge_url:
        urusilla_core.init(study, from_logs=AIRLINE, tools=AIRLINE_TOOLS, tasks=40, judge=model)
        settings = (study / "study.toml").read_text()
        settings = re.sub(r"(?m)^base_url = .*", f'base_url = "{provider.url}"', settings)
        settings = settings.replace('name = "my-model"', 'name = "gpt-4o"')
        settings = re.sub(r"(?m)^formats = .*", 'formats = ["as-is"]', settings)
        judge = f'[judge]\nname = "{model}"\nbase_url = "{judge_url}"\ntemperature = 0\n\n'
        settings = re.sub(r"(?s)\[judge\].*?(?=\[limits\])", judge, settings)
        (study / "study.toml").write_text(settings)
        code = urusilla_core.preflight(study)["approval_code"]
        result = urusilla_core.run_sync(study, adapter="autogen", approve=code)
    print(json.dumps(result["safeguards"]["judge"], indent=2))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if sys.argv[1:] else process.MODEL, Path(scratch, "study"))
