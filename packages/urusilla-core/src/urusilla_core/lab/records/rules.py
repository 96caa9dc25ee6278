"""What records and their rules look like in code."""

from collections.abc import Callable, Iterator
from typing import Any

CHAIN_FORMAT = "urusilla-propagation-chain/1"
AGENT_RESULT_FORMAT = "urusilla-agent-result/1"
HF_RESULT_FORMAT = "urusilla-hf-external-result/1"
SUBMISSION_FORMAT = "urusilla-lab-submission/1"

Record = dict[str, Any]
# A place, whether the rule there holds, and the rule.
Checks = Iterator[tuple[str, object, str]]
Group = tuple[str, Callable[[], Checks]]
