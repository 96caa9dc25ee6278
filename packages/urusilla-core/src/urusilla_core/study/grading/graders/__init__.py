"""The ways to judge a reply. A new one needs its own file, and its class in `GRADERS`."""

from urusilla_core.study.grading.graders.actions import Actions
from urusilla_core.study.grading.graders.base import Grader, LogGrader
from urusilla_core.study.grading.graders.questions import Questions
from urusilla_core.study.grading.graders.replay import Replay

__all__ = ["ANSWERS", "GRADERS", "LOG_GRADERS", "Grader", "LogGrader"]

ANSWERS = Grader()
GRADERS: dict[str, Grader] = {g.name: g for g in (ANSWERS, Actions(), Replay(), Questions())}
# By the name that `init --score` and `method` under [traffic] give.
LOG_GRADERS = {each.method: each for each in GRADERS.values() if isinstance(each, LogGrader)}
