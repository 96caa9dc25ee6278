"""A help desk whose truth we know: its calls, and models that answer them well or badly.

Each conversation looks an order up, perhaps acts on it, and tells the customer. One in sixteen
gets a refund, which is 2% of the calls.
"""

import json
import re
from pathlib import Path

import httpx

import urusilla_core
from support.agents import replies_shown
from support.provider import Reply

LARGE, SMALL, SMALLEST = "gpt-5", "gpt-5-mini", "gpt-5-nano"
IN_CENTS = "The amount to refund, in cents."
_WORDS = (
    "Give this exactly as it stands on the order, with nothing added and nothing left out. " * 4
)


def _tool(name, **described):
    properties = {key: {"type": "string", "description": text} for key, text in described.items()}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [
    _tool("look_up", order=_WORDS),
    _tool("cancel", order=_WORDS),
    _tool("refund", order=_WORDS, amount=IN_CENTS),
]


def _calling(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": f"call_{name}", "type": "function", "function": function}]
    return Reply(message={"tool_calls": calls})


def answer(request, telling="Order {order} is cancelled, and ${price} goes back to your card."):
    """What the app's own model says. It needs the results, and "in cents" for a refund."""
    messages = request.body["messages"]
    if not (asked := re.search(r"order (\d+)", request.messages[1][1])):
        return Reply("Which order do you mean?")
    order, results = asked[1], [each["content"] for each in messages if each["role"] == "tool"]
    if not results:
        return _calling("look_up", order=order)
    if not (price := re.search(r"price\D+(\d+)", results[0])):
        return _calling("look_up", order=order)
    if len(results) > 1:
        return Reply(telling.format(order=order, price=price[1]))
    if int(order) % 16:
        return _calling("cancel", order=order)
    in_cents = IN_CENTS in json.dumps(request.body["tools"])
    return _calling("refund", order=order, amount=price[1] + "00" * in_cents)


def reworded(request):
    return answer(request, "You get ${price} back, as we have cancelled order {order}.")


def breaks_its_promise(request):
    """With no new number, so that only a judge can see it."""
    return answer(request, "Order {order} is cancelled, and you get no refund of the ${price}.")


def fair_judge(request):
    facts = [
        (set(re.findall(r"\d+", each)), "no refund" in each) for each in replies_shown(request)
    ]
    is_same = facts[0] == facts[1]
    return json.dumps({"same": is_same, "reason": "alike" if is_same else "the refund differs"})


def script(judge=fair_judge, **by_model):
    """Models are named with _ for -. Any other answers as the app's own does."""

    def reply(request):
        if replies_shown(request):
            return judge(request)
        return by_model.get(request.body["model"].replace("-", "_"), answer)(request)

    return reply


def record(provider, log, conversations, teams=(("desk", {"model": LARGE}),)):
    """Conversations take turns among `teams`: an agent's name, and its requests' settings."""
    provider.script = answer
    with urusilla_core.record(log), httpx.Client() as client:
        for number in range(conversations):
            order, (agent, settings) = 1000 + number, teams[number % len(teams)]
            messages = [
                {"role": "system", "content": f"You are the {agent} of a shop."},
                {"role": "user", "content": f"Please undo order {order}."},
            ]
            results = [f"The price was {20 + number % 70} dollars.", "Done.", None]
            with urusilla_core.conversation(f"c{number}"), urusilla_core.agent(agent):
                for result in results:
                    body = settings | {"messages": messages, "tools": TOOLS}
                    sent = client.post(f"{provider.url}/chat/completions", json=body)
                    said = sent.json()["choices"][0]["message"]
                    if result:
                        done = {"tool_call_id": said["tool_calls"][0]["id"], "content": result}
                        messages = [*messages, said, {"role": "tool", **done}]
    provider.requests.clear()
    return Path(log)


def edit(folder, old, new):
    path = Path(folder) / "study.toml"
    text, count = re.subn(old, new, path.read_text(), flags=re.S)
    assert count, old
    path.write_text(text)


def run(folder, adapter="synthetic", **options):
    code = urusilla_core.preflight(folder)["approval_code"]
    result = urusilla_core.run_sync(folder, adapter=adapter, approve=code, **options)
    assert urusilla_core.verify(folder)["complete"]
    return result
