"""A manager chooses who works next: a clerk who fetches orders, or a router who picks the depot.

urusilla-lab record LOG -- python examples/camel_team.py BASE_URL MODEL
"""

import os
import sys

from camel.agents import ChatAgent
from camel.models import ModelFactory
from camel.toolkits import FunctionTool
from orders import CUSTOMERS, ROLES, ROUTING, get_orders, right_depot

from urusilla_core import conversation

MANAGING = f"Read the thread, and select the next role from {ROLES}. Reply with only its name."


def main(base_url: str, model: str) -> None:
    backend = ModelFactory.create(
        "openai-compatible-model", model, url=base_url, api_key=os.environ.get("MY_KEY", "unused")
    )

    def ask(name: str, prompt: str, thread: list[str], *tools: FunctionTool) -> str:
        agent = ChatAgent(prompt, backend, tools=list(tools), agent_id=name, max_iteration=1)
        reply = agent.step("\n\n".join(thread))
        calls = reply.info["tool_calls"]
        return str(calls[0].result) if calls else reply.msg.content

    for customer in CUSTOMERS:
        thread = [f"user: Route the orders of customer {customer}."]
        with conversation(customer) as ticket:
            while len(thread) < 4 and "clerk" in ask("manager", MANAGING, thread):
                thread.append(f"clerk: {ask('clerk', 'Fetch.', thread, FunctionTool(get_orders))}")
            ticket.success = ask("router", ROUTING, thread) == right_depot(customer)


if __name__ == "__main__":
    main(*sys.argv[1:])
