"""One small app, by each route that a policy can take. Stored requests depend on every word."""

import asyncio
import importlib
import json

from support import clients
from support.agents import acting, as_reply, call, said, tool
from support.studies import orders

ROUTES = ("apply", "autogen", "camel")
SYSTEM = "Help the customer. Look before you answer."
QUESTION = f"Où est ma commande? I kept these: {json.dumps(orders(9, 3))}"
STEPS = ("get_orders", "get_account", "get_orders", "get_orders", "get_orders")


def get_orders(customer: int) -> str:
    """Gives a customer's orders.

    Args:
        customer (int): The number on the customer's card.
    """
    return json.dumps({"orders": orders(customer, 4)})


def get_account(customer: int) -> str:
    """Gives a customer's account.

    Args:
        customer (int): The number on the customer's card.
    """
    return repr({"name": "Zoë", "card": customer, "tier": "gold", "notes": None, "tags": ["a"]})


def close_account(customer: int) -> str:
    """Closes a customer's account.

    Args:
        customer (int): The number on the customer's card.
    """
    return "Closed."


FUNCTIONS = {each.__name__: each for each in (get_orders, get_account, close_account)}


def clerk(request):
    """A provider's script that takes `STEPS` in turn."""
    done = sum(each["role"] == "tool" for each in request.body["messages"])
    if done == len(STEPS):
        return "It is in Lima."
    return as_reply(acting(call(STEPS[done], {"customer": done + 1}, f"c{done}")))


def serve(route, origin, policy, share=1):
    """One conversation."""
    if route == "apply":
        return _serve_with_the_sdk(origin, policy)
    client = clients.build(route, "openai", origin, "gpt-4o")
    client = importlib.import_module(f"urusilla_{route}").with_policy(client, policy, share=share)
    return {"autogen": _serve_with_autogen, "camel": _serve_with_camel}[route](client)


def _serve_with_the_sdk(origin, policy):
    from openai import OpenAI

    messages = [said("system", SYSTEM), said("user", QUESTION)]
    tools = [tool(name, customer="integer") for name in FUNCTIONS]
    body = {"model": "gpt-4o", "messages": messages, "tools": tools, "seed": 7}
    with OpenAI(base_url=f"{origin}/v1", api_key=clients.KEY) as client:
        while True:
            reply = client.chat.completions.create(**policy.apply(body)).choices[0].message
            if not reply.tool_calls:
                return
            (asked,) = reply.tool_calls
            result = FUNCTIONS[asked.function.name](**json.loads(asked.function.arguments))
            messages += [reply, said("tool", result, tool_call_id=asked.id)]


def _serve_with_autogen(client):
    from autogen_agentchat.agents import AssistantAgent

    agent = AssistantAgent(
        "clerk", client, tools=[*FUNCTIONS.values()], system_message=SYSTEM, max_tool_iterations=9
    )

    async def talk():
        await agent.run(task=QUESTION)
        await client.close()

    asyncio.run(talk())


def _serve_with_camel(backend):
    from camel.agents import ChatAgent

    ChatAgent(SYSTEM, backend, tools=[*FUNCTIONS.values()], agent_id="clerk").step(QUESTION)
