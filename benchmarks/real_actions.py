"""A study of the airline agent's actions on a real model, served on this machine.

python benchmarks/real_actions.py AIRLINE_FOLDER BASE_URL STUDY_FOLDER

It takes the first few short conversations whole and in order, so that the server's prefix cache
spares a small machine most of the reading.
"""

import json
import re
import sys
from pathlib import Path

import urusilla_core

LEAST_CALLS, LONGEST_CONVERSATION = 40, 8


def write_study(airline: Path, base_url: str, study: Path) -> None:
    chosen, calls = [], 0
    for record in json.loads((airline / "gpt-4o-airline.json").read_text()):
        turns = sum(message["role"] == "assistant" for message in record["traj"])
        if calls < LEAST_CALLS and turns <= LONGEST_CONVERSATION:
            chosen.append(record["traj"])
            calls += turns
    study.mkdir()
    (log := study / "log.json").write_text(json.dumps(chosen))
    urusilla_core.init(study, from_logs=log, tools=airline / "tools.constructed.json")
    settings = (study / "study.toml").read_text()
    edits = {
        "formats": ["as-is", "toon"],
        "name": "granite-4.0-350m",
        "base_url": base_url,
        "temperature": 0,
    }
    settings = re.sub(r"(?m)^(stop = .*|\[arms\..*(\n.+)*)", "", settings)
    for name, value in edits.items():
        settings = re.sub(rf"(?m)^(# )?{name} = .*", f"{name} = {json.dumps(value)}", settings)
    (study / "study.toml").write_text(settings)


def main(airline: Path, base_url: str, study: Path) -> None:
    if not study.exists():
        write_study(airline, base_url, study)
    code = (
        json.loads((study / "receipt.json").read_text())["approval_code"]
        if (study / "runs").exists()
        else urusilla_core.preflight(study)["approval_code"]
    )
    urusilla_core.run_sync(study, adapter="autogen", approve=code)
    print(f"Done. Next: urusilla-lab report {study}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
