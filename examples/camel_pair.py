"""A router fetches a customer's orders with a tool and picks the depot. A writer announces it.

    urusilla-lab record LOG -- python examples/camel_pair.py BASE_URL MODEL

With more arguments, it records itself and applies a policy from its own code:

    python examples/camel_pair.py BASE_URL MODEL LOG [POLICY_FILE [SHARE]]
"""

import os
import sys
from contextlib import nullcontext

from camel.agents import ChatAgent
from camel.models import ModelFactory
from orders import CUSTOMERS, ROUTING, get_orders, right_depot

import urusilla_camel
from urusilla_core import Policy, conversation


def main(base_url: str, model: str, log: str = "", policy: str = "", share: str = "1") -> None:
    backend = ModelFactory.create(
        "openai-compatible-model", model, url=base_url, api_key=os.environ.get("MY_KEY", "unused")
    )
    if policy:
        backend = urusilla_camel.with_policy(backend, Policy.load(policy), share=float(share))
    with urusilla_camel.record(log) if log else nullcontext():
        for customer in CUSTOMERS:
            router = ChatAgent(ROUTING, backend, tools=[get_orders], agent_id="router")
            writer = ChatAgent("Write one friendly line.", backend, agent_id="writer")
            with conversation(customer) as ticket:
                depot = router.step(f"Route the orders of customer {customer}.").msg.content
                print(customer, writer.step(f"Your orders go through {depot}.").msg.content)
                ticket.success = right_depot(customer) in depot


if __name__ == "__main__":
    main(*sys.argv[1:])
