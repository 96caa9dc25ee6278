"""The demo's app: a clerk that looks orders up with a tool. It takes BASE_URL MODEL CUSTOMERS."""

import sys

from urusilla_camel.adapter import _NoCounter
from urusilla_camel.framework import ChatAgent, OpenAICompatibleModel
from urusilla_core import conversation
from urusilla_core.cli.demo.demo_app import SETTINGS, SYSTEM, get_orders, is_right, question


def main(base_url: str, model: str, customers: str) -> None:
    backend = OpenAICompatibleModel(
        model,
        model_config_dict={"extra_body": SETTINGS},
        api_key="unused",
        url=base_url,
        token_counter=_NoCounter(),
    )
    for customer in range(1, int(customers) + 1):
        clerk = ChatAgent(SYSTEM, backend, tools=[get_orders], agent_id="clerk")
        with conversation(customer, task_id=customer) as ticket:
            ticket.success = is_right(customer, clerk.step(question(customer)).msg.content)


if __name__ == "__main__":
    main(*sys.argv[1:])
