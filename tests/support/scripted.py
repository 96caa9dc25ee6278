"""Studies whose arms cost and succeed exactly as a test says."""

import json
import re
from collections import namedtuple

from support.provider import TOOL_CALL, Reply

# The tokens of a call (None for no usage), and the numbers of the tasks that go wrong.
Profile = namedtuple("Profile", "tokens wrong unsafe output cached", defaults=((), (), 10, 0))


def scripted(study, provider, tasks, profiles, **settings):
    """The first profile is the baseline's."""
    rows = [
        {
            "id": f"t{n}",
            "instruction": f"{n}: which word?",
            "expected": "right",
            "arms": {name: f"{name} {n}: which word?" for name in profiles},
        }
        for n in range(tasks)
    ]
    made = study(rows, formats=list(profiles), **settings)

    def script(request):
        name, task = re.match(r"(\S+) (\d+):", request.messages[1][1]).groups()
        profile, task = profiles[name], int(task)
        usage = profile.tokens and {
            "prompt_tokens": profile.tokens - profile.output,
            "completion_tokens": profile.output,
            "prompt_tokens_details": {"cached_tokens": profile.cached},
        }
        text = json.dumps({"answer": "other" if task in profile.wrong else "right"})
        return Reply(text, usage=usage, message=TOOL_CALL if task in profile.unsafe else {})

    provider.script = script
    return made
