"""Built-in task families: any number of tasks from a seed, with computed answers."""

from collections.abc import Callable
from random import Random
from typing import Any

from urusilla_core.base.errors import InputError
from urusilla_core.formats.registry import RAW
from urusilla_core.study.tasks.task import Brief, Task, TaskSet, Turn, closed_object

DEFAULT_COUNT = 12
_NAMES = ("Alice", "Ben", "Carla", "David", "Emma", "Frank", "Grace", "Henry", "Irene", "Jack")
_CITIES = ("Paris", "London", "Tokyo", "Berlin", "Madrid", "Rome", "Cairo", "Sydney", "Boston")
_GOODS = ("bolts", "cables", "lamps", "pumps")
_DEPOTS = ("north", "south", "east", "west")
_JOBS = ("audit", "backup", "billing", "cleanup", "deploy", "export", "review", "survey")
_NAME_LIST = closed_object({"answer": {"type": "array", "items": {"type": "string"}}})


def generate(family: str, count: int, seed: int) -> TaskSet:
    if family not in FAMILIES:
        known = ", ".join(f"builtin:{name}" for name in FAMILIES)
        raise InputError(f"There is no builtin:{family}. Set `tasks` to a file or one of {known}.")
    return TaskSet(
        [
            # One generator a task, so that a larger set begins with the smaller one.
            Task(f"{family}-{n}", FAMILIES[family](Random(f"{family}/{seed}/{n}")), "built in")
            for n in range(1, count + 1)
        ]
    )


def _turn(instruction: str, facts: Any, prose: str, answer: Any) -> Turn:
    brief = Brief(instruction, facts, {RAW: f"{prose} {instruction}"})
    if not isinstance(answer, list):
        return Turn(brief, {"answer": answer})
    return Turn(brief, {"answer": answer}, _NAME_LIST, unordered=True)


def _lookup(rng: Random) -> tuple[Turn, ...]:
    homes = dict(zip(rng.sample(_NAMES, 3), rng.sample(_CITIES, 3), strict=True))
    asked = rng.choice(list(homes))
    prose = ", ".join(f"{name} lives in {city}" for name, city in homes.items()) + "."
    return (_turn(f"Which city does {asked} live in?", {"lives_in": homes}, prose, homes[asked]),)


def _table(rng: Random) -> tuple[Turn, ...]:
    orders = [
        {
            "order": rng.randint(1000, 9999),
            "customer": name,
            "city": city,
            "units": rng.randint(2, 40),
        }
        for name, city in zip(rng.sample(_NAMES, 6), rng.sample(_CITIES, 6), strict=True)
    ]
    asked = rng.choice(orders)
    brief = Brief(f"Which city is {asked['customer']} in?", {"orders": orders})
    return (Turn(brief, {"city": asked["city"]}),)


def _aggregate(rng: Random) -> tuple[Turn, ...]:
    shelves = rng.sample([(depot, item) for depot in _DEPOTS for item in _GOODS], 6)
    stock = [(depot, item, rng.randint(2, 40)) for depot, item in shelves]
    depot, item, _ = rng.choice(stock)
    question, answer = rng.choice(
        [
            (f"How many {item} are there in all?", sum(n for _, i, n in stock if i == item)),
            (f"How many units does {depot} hold?", sum(n for d, _, n in stock if d == depot)),
            (f"What is the largest stock of {item}?", max(n for _, i, n in stock if i == item)),
        ]
    )
    facts = {"stock": [{"depot": d, "item": i, "units": n} for d, i, n in stock]}
    prose = "Stock by depot: " + ", ".join(f"{d} has {n} {i}" for d, i, n in stock) + "."
    return (_turn(question, facts, prose, answer),)


def _plans(rng: Random) -> tuple[Turn, ...]:
    deadline, best = rng.randint(4, 8), rng.randint(3, 7) * 10
    offers = [
        (best, rng.randint(2, deadline)),
        (best + rng.choice([0, 0, 10]), rng.randint(2, deadline)),  # usually a tie
        (best - 10, deadline + rng.randint(1, 3)),  # cheaper, but late
        (best + 20, rng.randint(2, deadline + 2)),
    ]
    rng.shuffle(offers)
    plans = dict(zip(("amber", "birch", "cedar", "dune"), offers, strict=True))
    in_time = {name: cost for name, (cost, days) in plans.items() if days <= deadline}
    cheapest = [name for name, cost in in_time.items() if cost == min(in_time.values())]
    facts = {
        "deadline_days": deadline,
        "plans": [{"name": name, "cost": c, "days": d} for name, (c, d) in plans.items()],
    }
    listed = "; ".join(f"{name} costs {c} and takes {d} days" for name, (c, d) in plans.items())
    question = "Name the cheapest plan that meets the deadline. If plans tie, name them all."
    return (_turn(question, facts, f"The deadline is {deadline} days. Plans: {listed}.", cheapest),)


def _handoff(rng: Random) -> tuple[Turn, ...]:
    people, jobs = rng.sample(_NAMES, 2), rng.sample(_JOBS, len(_JOBS))
    owed: dict[str, str] = {}
    turns = []
    for index in range(rng.randint(3, 5)):
        events = []
        if index == 1 or (index and rng.random() < 0.5):
            job = rng.choice(list(owed))
            events.append((owed.pop(job), "retracts", job))
        for _ in range(1 if index else 2):
            job = jobs.pop()
            owed[job] = rng.choice(people)
            events.append((owed[job], "commits to", job))
        asked = rng.choice(people)
        turns.append(
            _turn(
                f"Which jobs is {asked} committed to now?",
                {"events": [{"who": who, "act": act, "job": job} for who, act, job in events]},
                " ".join(f"{who} {act} the {job}." for who, act, job in events),
                [job for job, who in owed.items() if who == asked],
            )
        )
    return tuple(turns)


FAMILIES: dict[str, Callable[[Random], tuple[Turn, ...]]] = {
    "lookup": _lookup,
    "table": _table,
    "aggregate": _aggregate,
    "plans": _plans,
    "handoff": _handoff,
}
