"""A provider for apps that fetch orders with a tool, and logs of such apps."""

import json
import re

from examples.orders import get_orders
from support.provider import Reply


def heaviest(customer):
    return max(get_orders(customer)["orders"], key=lambda order: order["weight_kg"])["city"]


def router(request):
    """Calls the tool if it has one, and can name the city only once it has been sent the orders."""
    text = " ".join(text for _, text in request.messages) + str(request.body["messages"][-1])
    if not (customer := re.search(r"customer (\d+)", text)):
        return "They are on their way, with our thanks."
    if "select the next role" in text:
        return "router" if "Lyon" in text else "clerk"
    if "Lyon" in text:
        return heaviest(int(customer[1]))
    if not request.body.get("tools"):
        return "Nowhere"
    function = {"name": "get_orders", "arguments": json.dumps({"customer": int(customer[1])})}
    call = {"id": f"call_{customer[1]}", "type": "function", "function": function}
    return Reply(message={"tool_calls": [call]}, finish_reason="tool_calls")


def chat(customer, reply=None, *more):
    """One line of chat JSONL."""
    messages = [
        ("system", "Route."),
        ("user", f"For customer {customer}: {get_orders(customer)!r} Which city?"),
        *more,
        ("assistant", reply or heaviest(customer)),
    ]
    *sent, last = [{"role": role, "content": text} for role, text in messages]
    # Without a `response`, each earlier reply would be a call too.
    return {"messages": sent, "response": last} if more else {"messages": [*sent, last]}


def write_log(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def point_at(folder, provider):
    path = folder / "study.toml"
    path.write_text(path.read_text().replace("http://127.0.0.1:8000/v1", provider.url))
