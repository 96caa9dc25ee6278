"""The Interop Lab's records: their rules between fields, and how a run becomes one."""

from collections.abc import Iterator
from typing import Any

CHAIN_FORMAT = "urusilla-propagation-chain/1"
AGENT_RESULT_FORMAT = "urusilla-agent-result/1"
HF_RESULT_FORMAT = "urusilla-hf-external-result/1"
SUBMISSION_FORMAT = "urusilla-lab-submission/1"

Record = dict[str, Any]
# A place, whether the rule there holds, and the rule.
Checks = Iterator[tuple[str, object, str]]
# Checks under a common place. One group's failure to run does not stop the next.
Groups = Iterator[tuple[str, Checks]]
