"""The board's ten criteria for one run. It never says that a result is verified."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from urusilla_core.analysis.staging import Analysed
from urusilla_core.lab.records.source import Publication
from urusilla_core.study.settings.tables import Operator


class Criterion(NamedTuple):
    name: str
    status: Literal["met", "missing", "reviewer"]
    detail: str


def _judge(
    name: str, needs: Mapping[str, object], met: str, *, reviewer: bool = False
) -> Criterion:
    """`needs` maps what to do to whether it is done."""
    if to_do := [remedy for remedy, done in needs.items() if not done]:
        return Criterion(name, "missing", " ".join(to_do))
    return Criterion(name, "reviewer" if reviewer else "met", met)


def checklist(
    analysis: Analysed, operator: Operator | None, public: Publication
) -> list[Criterion]:
    """`analysis` must have been replayed, which is what shows that its arms are the plan's."""
    plan, result = analysis.run.plan, analysis.result
    finished = {"Finish the run.": result.complete}
    chained = finished | {"Run a study with [[hops]]; see `init --lab`.": bool(plan.hops)}
    gates_sat = all(hop.gate and hop.gate.reconstruction.of for hop in result.hops)
    compared = not result.complete or any(each.tasks for each in result.comparisons.values())
    return [
        _judge(
            "Preregistration predates the run",
            {
                "Start from `init --lab`, and post preregistration.md before running.": plan.lab,
                "Give the post's address with --preregistration-uri.": public.preregistration_uri,
            },
            f"The post must name this plan, and predate {result.started_at}.",
            reviewer=True,
        ),
        _judge(
            "Versions, prompts, models and relationships are pinned",
            {
                'Run with teaching = "capsule".': result.capsule,
                "Declare `provider` and `relationship_to_project` under [operator].": operator
                and operator.provider != "undeclared"
                and operator.relationship_to_project != "unknown",
                "Use a provider that names the model it serves.": result.served_models,
            },
            "The plan and the journal's first entry pin them."
            + ("" if plan.operator else " The operator's declarations are not in the plan."),
            reviewer=not plan.operator,
        ),
        _judge(
            "Gates are complete",
            chained | {"A receiver did not get to sit every gate. Say so in the post.": gates_sat},
            "Every receiver sat them, and failures are listed.",
        ),
        _judge(
            "Arms are matched",
            finished | {"No task ran in every arm; run a new revision.": compared},
            "Every request replays from the plan, under one budget and one scorer."
            + (" The report has flags to weigh." if result.flags else ""),
            reviewer=bool(result.flags),
        ),
        _judge("The funnel has denominators", chained, "All six stages are counted."),
        _judge(
            "The ledger charges everything", finished, "Every call is charged, or marked unknown."
        ),
        _judge(
            "Transcripts are public and hold nothing private",
            {
                "Preregister `consent_to_publish`.": not plan.lab or plan.lab.consent_to_publish,
                "Convert with --public-text.": public.text,
                "Publish the files, and name them with --artifacts-uri.": public.artifacts_uri,
            },
            "Credentials are masked; only a reader can judge personal data.",
            reviewer=True,
        ),
        Criterion(
            "A named reviewer reproduces it", "reviewer", "They can run `urusilla-lab verify`."
        ),
        _judge(
            "Independence is classified conservatively",
            {"Add [operator] with an `id`.": operator},
            "The run is labelled as one operator's; the declared relationship is theirs to defend.",
            reviewer=True,
        ),
        Criterion(
            "Limits are stated", "reviewer", "The body states them; check what is added to it."
        ),
    ]
