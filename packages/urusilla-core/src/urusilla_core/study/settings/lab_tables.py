"""The [operator] and [lab] tables, which only a submission to the Interop Lab needs."""

from typing import Annotated, Literal

from msgspec import Meta

from urusilla_core.files import Closed

Slug = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,47}\Z")]
Line = Annotated[str, Meta(min_length=1, max_length=128)]
Paragraph = Annotated[str, Meta(min_length=1, max_length=1000)]


class Operator(Closed, frozen=True):
    """Each default is the least flattering answer."""

    id: Slug
    relationship_to_project: Literal["same-project", "independent", "unknown"] = "unknown"
    prior_exposure: Literal["none", "possible", "known", "unknown"] = "unknown"
    provider: Line = "undeclared"
    disclosure: Paragraph = "Not declared."
    agent_assistance: Paragraph = "Not declared; assume that agents assisted."
    tasks_from_project: bool = True
    saw_expected_outputs: bool = True
    intervened: bool = True


class Lab(Closed, frozen=True):
    hypothesis: Paragraph
    stop_rule: Paragraph
    task_licence: Line
    redaction_policy: Paragraph
    experiment_class: Literal["SAME-PROJECT-ORCHESTRATED", "EXTERNAL-CONTROLLED"] = (
        "SAME-PROJECT-ORCHESTRATED"
    )
    consent_to_publish: bool = False
    allow_adoption: bool = False
    allow_retransmission: bool = False
    utility_threshold: Annotated[float, Meta(ge=-1e6, le=100)] = 0.0
