"""The demo's app: a clerk that looks orders up with a tool. Its job comes as JSON on stdin."""

import json
import sys
from typing import Any

import urusilla_camel
from urusilla_camel.adapter import _NoCounter
from urusilla_camel.framework import ChatAgent, OpenAICompatibleModel
from urusilla_core import Policy, conversation
from urusilla_core.cli.demo.demo_app import SYSTEM, get_orders, is_right, question


def main(job: dict[str, Any]) -> None:
    client = job["client"]
    backend = OpenAICompatibleModel(
        client["model"],
        model_config_dict={"extra_body": client["parameters"]},
        api_key=client["api_key"],
        url=client["base_url"],
        token_counter=_NoCounter(),
    )
    if job["policy"]:
        backend = urusilla_camel.with_policy(backend, Policy.load(job["policy"]))
    with urusilla_camel.record(job["recording"]):
        for customer in job["customers"]:
            clerk = ChatAgent(SYSTEM, backend, tools=[get_orders], agent_id="clerk")
            with conversation(customer, task_id=customer) as ticket:
                ticket.success = is_right(customer, clerk.step(question(customer)).msg.content)


if __name__ == "__main__":
    main(json.load(sys.stdin))
