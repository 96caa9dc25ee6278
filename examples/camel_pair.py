"""A router fetches a customer's orders with a tool and picks the depot. A writer announces it.

python examples/camel_pair.py BASE_URL MODEL RECORDING [FORMAT]
"""

import os
import sys

from camel.agents import ChatAgent
from camel.models import ModelFactory
from orders import CUSTOMERS, ROUTING, get_orders

import urusilla_camel


def main(base_url: str, model: str, recording: str, format_name: str | None = None) -> None:
    backend = ModelFactory.create(
        "openai-compatible-model", model, url=base_url, api_key=os.environ.get("MY_KEY", "unused")
    )
    if format_name:
        backend = urusilla_camel.with_format(backend, format_name)
    with urusilla_camel.record(recording):
        for customer in CUSTOMERS:
            router = ChatAgent(ROUTING, backend, tools=[get_orders], agent_id="router")
            writer = ChatAgent("Write one friendly line.", backend, agent_id="writer")
            depot = router.step(f"Route the orders of customer {customer}.").msg.content
            print(customer, writer.step(f"Your orders go through {depot}.").msg.content)


if __name__ == "__main__":
    main(*sys.argv[1:])
