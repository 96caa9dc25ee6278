"""The frameworks' stock teams, with no line of ours in them, and a script for their model."""

import asyncio
import json
import re
from random import Random

from support import clients
from support.hosted import blocks_of

NAMES = ("researcher", "writer", "critic")
TEAMS = ("round-robin", "selector", "swarm", "magentic-one", "role-play", "workforce")
_WORDS = ("wall", "stone", "crane", "barge", "tide", "permit", "budget", "crew", "joint", "survey")


def prose(seed, words=300):
    rng = Random(seed)
    return " ".join(rng.choices(_WORDS, k=words))


class Model:
    """Its replies follow from the request alone, so that runs in parallel do not mix."""

    def __init__(self, turns=15, words=300):
        self.turns, self.words = turns, words

    def __call__(self, request):
        blocks = [each for each in blocks_of(request) if each.role != "tools"]
        whole = "".join(each.text for each in blocks)
        last, turn = whole[-6000:], whole.count("Finding:")
        said = f"Finding: {prose(whole, self.words)}"
        if "select the next role" in last:
            return NAMES[turn % 3]
        if "is_request_satisfied" in last:
            answers = {
                "is_request_satisfied": turn >= self.turns,
                "is_in_loop": False,
                "is_progress_being_made": True,
                "next_speaker": NAMES[turn % 3],
                "instruction_or_question": f"Go on with part {turn}.",
            }
            return json.dumps({k: {"reason": "So.", "answer": v} for k, v in answers.items()})
        if tools := re.findall(r"transfer_to_\w+", str(request.body.get("tools"))):
            call = {"name": tools[0], "arguments": "{}"}
            calls = [{"id": f"call_{len(blocks)}", "type": "function", "function": call}]
            return {"content": said, "tool_calls": calls}
        return self._for_a_workforce(whole, said) or said

    def _for_a_workforce(self, whole, said):
        if "<tasks>" in whole:
            parts = (f"<task>Part {n}: {prose((whole, n).__repr__(), 30)}</task>" for n in range(5))
            return f"<tasks>{''.join(parts)}</tasks>"
        if "assignee_id" in whole:
            tasks = list(dict.fromkeys(re.findall(r"Task ID: (\S+)", whole)))
            workers = list(dict.fromkeys(re.findall(r"<([0-9a-f-]{36})>", whole)))
            assignments = [
                {"task_id": task, "assignee_id": workers[n % 3], "dependencies": tasks[:n]}
                for n, task in enumerate(tasks)
            ]
            return json.dumps({"assignments": assignments})
        if "quality_score" in whole:
            return json.dumps({"reasoning": "Good.", "quality_score": 90, "issues": []})
        return json.dumps({"content": said, "failed": False}) if '"failed"' in whole else None


def autogen_team(kind, origin, model, turns=15, client=None):
    from autogen_agentchat import teams
    from autogen_agentchat.agents import AssistantAgent

    client = client or clients.build("autogen", "openai", origin, model)
    agents = [
        AssistantAgent(
            name,
            client,
            description=f"The {name}.",
            system_message=f"You are the {name}. {prose(name, 60)}",
            handoffs=[NAMES[(n + 1) % 3]] if kind == "swarm" else None,
        )
        for n, name in enumerate(NAMES)
    ]
    make = {
        "round-robin": lambda **o: teams.RoundRobinGroupChat(agents, **o),
        "selector": lambda **o: teams.SelectorGroupChat(agents, client, **o),
        "swarm": lambda **o: teams.Swarm(agents, **o),
        "magentic-one": lambda **o: teams.MagenticOneGroupChat(agents, client, **o),
    }
    return make[kind](max_turns=turns)


def _backend(origin, model):
    from urusilla_camel.adapter import _NoCounter

    backend = clients.build("camel", "openai-compatible-model", origin, model, max_tokens=None)
    backend._token_counter = _NoCounter()  # which needs no download
    return backend


def role_play(origin, model, task, turns=15):
    from camel.societies import RolePlaying

    pair = RolePlaying(
        "Mason",
        "Site manager",
        task_prompt=task,
        with_task_specify=True,
        model=_backend(origin, model),
    )
    message = pair.init_chat()
    for _ in range(turns // 2):
        message = pair.step(message)[0].msg


def workforce(origin, model):
    from camel.agents import ChatAgent
    from camel.societies.workforce import Workforce

    def agent(prompt):
        return ChatAgent(prompt, _backend(origin, model))

    team = Workforce(
        "Builders",
        coordinator_agent=agent("You hand out work."),
        task_agent=agent("You plan."),
        new_worker_agent=agent("You help."),
    )
    for name in NAMES:
        team.add_single_agent_worker(name, agent(f"You are the {name}. {prose(name, 60)}"))
    return team


async def serve(kind, origin, model, task, turns=15):
    """One run of a new team."""
    if kind == "role-play":
        await asyncio.to_thread(role_play, origin, model, task, turns)
    elif kind == "workforce":
        from camel.tasks import Task

        await workforce(origin, model).process_task_async(Task(content=task))
    else:
        client = clients.build("autogen", "openai", origin, model)
        await autogen_team(kind, origin, model, turns, client).run(task=task)
        await client.close()


def run_all(kind, origin, model, runs, turns=15, at_once=1):
    async def every():
        room = asyncio.Semaphore(at_once)

        async def one(number):
            async with room:
                await serve(kind, origin, model, f"Ticket {number}: {prose(number, 40)}", turns)

        await asyncio.gather(*map(one, range(runs)))

    asyncio.run(every())


if __name__ == "__main__":
    import sys

    kind, origin, model, *numbers = sys.argv[1:]
    run_all(kind, origin, model, *map(int, numbers))
