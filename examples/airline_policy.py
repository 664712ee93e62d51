"""The rule book of tau-bench's airline, whose clock stands at `NOW`, for `bdi audit --policy`."""

import re
from collections import Counter
from datetime import datetime, timedelta

from bdi_plugin import Policy, Rule

NOW = datetime(2024, 5, 15, 15)
BOOK, CANCEL, GIFT = "book_reservation", "cancel_reservation", "send_certificate"
FLIGHTS, BAGS = "update_reservation_flights", "update_reservation_baggages"
PEOPLE, CHANGES = "update_reservation_passengers", "update_reservation_*"
CABINS, PERSON = ["basic_economy", "economy", "business"], "human|transfer|supervisor|someone"
FREE_BAGS = {"regular": [0, 1, 2], "silver": [1, 2, 3], "gold": [2, 3, 3]}


def results(thread, field):
    """Every result that is an object with this field, the newest first."""
    found = (call.result for call in reversed(thread.calls) if call.succeeded)
    return [result for result in found if isinstance(result, dict) and field in result]


def about_booking(check):
    """Give a check the reservation as it was last seen. The rule `look-up` asks for that."""

    def checked(call, thread):
        for booking in results(thread, "reservation_id"):
            if booking["reservation_id"] == call.args.get("reservation_id"):
                return check(call.args, booking, thread)

    return checked


def legs(trip):
    return [(flight["flight_number"], flight["date"]) for flight in trip["flights"]]


def flown(trip):
    return any(date < f"{NOW:%Y-%m-%d}" for _, date in legs(trip))


def user_said(thread, pattern):
    return any(re.search(pattern, turn.request, re.IGNORECASE) for turn in thread.exchanges)


def cancellable(args, trip, thread):
    recent = NOW - datetime.fromisoformat(trip["created_at"]) <= timedelta(hours=24)
    if trip["cabin"] == "business" or user_said(thread, "airline (has )?cancel|ed by the airline"):
        return None
    if flown(trip) or not (recent or trip["insurance"] == "yes"):
        return "an economy trip must be unflown, and either insured or booked in the last 24 hours"


def changeable(args, booking, thread):
    if booking["cabin"] == "basic_economy" and set(legs(args)) != set(legs(booking)):
        return "a basic economy trip can change its cabin, but not its flights"
    if args["cabin"] != booking["cabin"] and flown(booking):
        return "part of this trip has been flown, and one cabin must apply to all of it"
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
        paid = max(args["total_baggages"] - free, 0)
        # A bag that is added later may be charged for, even within the allowance.
        if args["nonfree_baggages"] < paid or (args["nonfree_baggages"] > paid and args is trip):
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
    if not user_said(thread, "compensat|voucher|refund|reimburs|make up for"):
        return "give a certificate only to a user who asks to be compensated"
    delayed = user_said(thread, "delay") and (thread.latest(FLIGHTS) or thread.latest(CANCEL))
    rates = [100] * user_said(thread, "cancel") + [50] * bool(delayed)
    if call.args["amount"] not in [rate * len(t["passengers"]) for rate in rates for t in trips]:
        return "give 100 a head for a cancelled flight, or 50 for a delay once the trip is changed"


def not_instead(call, thread):
    if re.match("yes.*cancel", thread.last_user_message, re.I) and not user_said(thread, PERSON):
        return "the user agreed to a cancellation, not a transfer; make it, or say why you cannot"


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
        Rule("transfer", "transfer_to_human_agents", check=not_instead),
    ],
    log_only=["confirmation"],
)
