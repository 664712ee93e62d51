"""An airline's rule book as a policy. Try it on logs with `bdi audit --policy airline_policy.py`.

The tools are those of tau-bench's airline, whose clock stands still at `NOW`.
"""

from collections import Counter
from datetime import datetime, timedelta

from bdi_plugin import Policy, Rule

NOW = datetime(2024, 5, 15, 15)
TODAY = NOW.date().isoformat()
BOOK, CANCEL, GIFT = "book_reservation", "cancel_reservation", "send_certificate"
FLIGHTS, BAGS = "update_reservation_flights", "update_reservation_baggages"
PEOPLE, CHANGES = "update_reservation_passengers", "update_reservation_*"
CABINS = ["basic_economy", "economy", "business"]
FREE_BAGS = {"regular": [0, 1, 2], "silver": [1, 2, 3], "gold": [2, 3, 3]}


def results(thread, field):
    """Every result that is an object with this field, the newest first."""
    found = (call.result for call in reversed(thread.calls) if call.succeeded)
    return [result for result in found if isinstance(result, dict) and field in result]


def about_booking(check):
    """Give a check the reservation as it was last seen. The rule `look-up` asks for that."""

    def checked(call, thread):
        seen = results(thread, "reservation_id")
        own = [one for one in seen if one["reservation_id"] == call.args.get("reservation_id")]
        return check(call.args, own[0], thread) if own else None

    return checked


def legs(trip):
    return [(flight["flight_number"], flight["date"]) for flight in trip["flights"]]


def cancellable(args, booking, thread):
    if any(date < TODAY for _, date in legs(booking)):
        return "part of this trip has been flown; transfer the user to a person"
    recent = NOW - datetime.fromisoformat(booking["created_at"]) <= timedelta(hours=24)
    said = " ".join(turn.request for turn in thread.exchanges).lower()
    by_airline = any(words in said for words in ("airline cancel", "ed by the airline"))
    if not (
        recent or by_airline or booking["cabin"] == "business" or booking["insurance"] == "yes"
    ):
        return "after 24 hours, an economy trip can be cancelled only if it is insured"


def changeable(args, booking, thread):
    if booking["cabin"] == "basic_economy" and set(legs(args)) != set(legs(booking)):
        return "a basic economy trip can change its cabin, but not its flights"
    if args["cabin"] != booking["cabin"] and any(date < TODAY for _, date in legs(booking)):
        return "part of this trip has been flown, and one cabin must apply to all of it"
    if args["payment_id"].startswith("certificate"):
        return "a change is paid with a gift card or a credit card"
    return route_fault({**booking, "flights": args["flights"]}, thread)


def route_fault(trip, thread):
    """Check that the flights join the trip's airports, if results have shown where each goes."""
    pool, routes = [call.result for call in thread.calls], {}
    while pool:
        if isinstance(item := pool.pop(), list):
            pool += item
        elif isinstance(item, dict):
            pool += item.get("flights", [])
            routes[item.get("flight_number")] = (item.get("origin"), item.get("destination"))
    hops = [routes.get(number) for number, _ in legs(trip)]
    if hops and all(hops):
        start, goal, back = trip["origin"], trip["destination"], trip["flight_type"] == "round_trip"
        ends = (hops[0][0], hops[-1][1]) == (start, start if back else goal)
        if not ends or goal not in [to for _, to in hops]:
            return f"the flights must make a {trip['flight_type']} from {start} to {goal}"


def bag_fault(args, trip, thread):
    for user in results(thread, "membership")[:1]:
        free = FREE_BAGS[user["membership"]][CABINS.index(trip["cabin"])] * len(trip["passengers"])
        if args["nonfree_baggages"] != (paid := max(args["total_baggages"] - free, 0)):
            return f"{free} bags are free, so nonfree_baggages is {paid}"


def bags_added(args, booking, thread):
    if args["total_baggages"] < booking["total_baggages"]:
        return "bags can be added, but not removed"
    return bag_fault(args, booking, thread)


def same_party(args, booking, thread):
    if len(args["passengers"]) != len(booking["passengers"]):
        return "the number of passengers cannot change"


def bookable(call, thread):
    kinds = Counter(one["payment_id"].rpartition("_")[0] for one in call.args["payment_methods"])
    if kinds["certificate"] > 1 or kinds["credit_card"] > 1 or kinds["gift_card"] > 3:
        return "pay with at most one certificate, one credit card and three gift cards"
    return bag_fault(call.args, call.args, thread) or route_fault(call.args, thread)


def compensable(call, thread):
    member = any(user["membership"] != "regular" for user in results(thread, "membership"))
    trips = results(thread, "reservation_id")
    trips = [t for t in trips if member or t["insurance"] == "yes" or t["cabin"] == "business"]
    if not trips:
        return "look the trip up; only members, insured and business travellers are compensated"
    said = " ".join(turn.request for turn in thread.exchanges).lower()
    rebooked = thread.latest(FLIGHTS) or thread.latest(CANCEL)
    rates = [100] * ("cancel" in said) + [50] * bool("delay" in said and rebooked)
    if call.args["amount"] not in [rate * len(t["passengers"]) for rate in rates for t in trips]:
        return "give 100 a head for a cancelled flight, or 50 for a delay once the trip is changed"


policy = Policy(
    scope="thread",
    grounded=True,
    max_calls={GIFT: 1},
    bounds={BOOK: {"passengers": {"maxItems": 5}}},
    facts={
        "get_user_details": "pays_with({user_id}, {result.payment_methods.keys()})",
        "get_reservation_details": "known({reservation_id})",
        BOOK: "known({result.reservation_id})",
        CANCEL: "cancelled({reservation_id})",
    },
    rules=[
        Rule("look-up", [CANCEL, CHANGES], requires="known({reservation_id})"),
        Rule("not-cancelled", [CANCEL, CHANGES], requires="not cancelled({reservation_id})"),
        Rule("own-payment", BOOK, requires="pays_with({user_id}, {payment_methods.*.payment_id})"),
        Rule("confirmation", [BOOK, CANCEL, CHANGES], confirm=True),
        Rule("booking", BOOK, check=bookable),
        Rule("cancellation", CANCEL, check=about_booking(cancellable)),
        Rule("flight-change", FLIGHTS, check=about_booking(changeable)),
        Rule("baggage", BAGS, check=about_booking(bags_added)),
        Rule("passengers", PEOPLE, check=about_booking(same_party)),
        Rule("compensation", GIFT, check=compensable),
    ],
    log_only=["confirmation"],
)
