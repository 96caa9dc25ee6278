"""The tool that both example apps call. It returns a table, as many tools do."""

from random import Random

CUSTOMERS = range(1, 41)
ROLES = {"clerk": "Fetches orders.", "router": "Picks the depot, once the orders are known."}
ROUTING = "Reply with only the city of the heaviest order."
_CITIES = ("Lyon", "Oslo", "Porto", "Turin", "Ghent", "Graz", "Malmo", "Split")


def get_orders(customer: int) -> dict:
    """List a customer's open orders.

    Args:
        customer (int): The customer's number.
    """
    rng = Random(customer)
    weights = rng.sample(range(1, 90), len(_CITIES))
    return {
        "orders": [
            {"order": 100 * customer + n, "city": city, "weight_kg": weight, "status": "open"}
            for n, (city, weight) in enumerate(zip(_CITIES, weights, strict=True))
        ]
    }


def right_depot(customer: int) -> str:
    return max(get_orders(customer)["orders"], key=lambda order: order["weight_kg"])["city"]
