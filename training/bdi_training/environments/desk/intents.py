"""What people ask of the desk, how they put it, and how each request is solved."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Intent:
    """One kind of request, with templates for its solution and its phrasings.

    The `unseen` phrasings are kept for the "unseen" split and the drifted desk. `before` is a user
    message and a reply that precede the request.
    """

    name: str
    solution: str
    phrasings: tuple[str, ...]
    unseen: tuple[str, ...]
    before: tuple[str, ...] = ()


_LATEST = 'a = find_customer(email="{email}")\nb = latest_order(customer=a.id)\n'

INTENTS = (
    Intent(
        "refund-latest",
        _LATEST + "c = refund(order=b.id, amount=b.total)",
        (
            "refund the latest order of {email}",
            "{email} wants their money back for their last order",
            "give {email} a refund on their newest purchase",
            "pay back the most recent order from {email}",
        ),
        (
            "reimburse {email} for the last thing they bought",
            "the newest order by {email} needs refunding",
        ),
    ),
    Intent(
        "cancel-latest",
        _LATEST + "c = cancel_order(order=b.id)",
        (
            "cancel the latest order of {email}",
            "{email} no longer wants their last order",
            "stop the most recent purchase by {email}",
            "call off the newest order from {email}",
        ),
        (
            "{email} asked us to cancel what they last bought",
            "scrap the last order that {email} placed",
        ),
    ),
    Intent(
        "track-latest",
        _LATEST + "c = track_order(order=b.id)",
        (
            "track the latest order of {email}",
            "{email} is asking where their last order is",
            "see when the newest purchase by {email} arrives",
            "check the delivery of the most recent order from {email}",
        ),
        (
            "find out how far the last parcel for {email} has got",
            "{email} wants tracking for their newest order",
        ),
    ),
    Intent(
        "refund",
        'a = get_order(order="{order}")\nb = refund(order="{order}", amount=a.total)',
        (
            "refund order {order}",
            "give the money back for {order}",
            "{order} needs a full refund",
            "pay back {order} in full",
        ),
        ("reimburse the buyer of {order}", "issue a refund against {order}"),
    ),
    Intent(
        "cancel",
        'a = cancel_order(order="{order}")',
        ("cancel order {order}", "stop {order}", "{order} is no longer wanted", "call off {order}"),
        ("{order} has to be cancelled", "scrap order {order}"),
    ),
    Intent(
        "track",
        'a = track_order(order="{order}")',
        (
            "track order {order}",
            "tell me where {order} is",
            "see when {order} arrives",
            "check the delivery of {order}",
        ),
        ("find out how far {order} has got", "I need tracking for {order}"),
    ),
    Intent(
        "address",
        'a = change_address(order="{order}", city="{city}")',
        (
            "send {order} to {city} instead",
            "change the address of {order} to {city}",
            "{order} should go to {city}",
            "use {city} as the destination for {order}",
        ),
        ("redirect {order} to {city}", "{city} is the new address for order {order}"),
    ),
    Intent(
        "invoice",
        'a = get_order(order="{order}")\nb = send_invoice(order="{order}", customer=a.customer)',
        (
            "send the invoice for {order}",
            "the buyer of {order} needs an invoice",
            "email the bill for order {order}",
            "resend the receipt of {order}",
        ),
        ("whoever placed {order} wants a copy of the bill", "get an invoice out for {order}"),
    ),
    Intent(
        "stock",
        'a = check_stock(sku="{sku}")',
        (
            "check the stock of {sku}",
            "see how many {sku} are left",
            "tell me if {sku} is available",
            "look up the inventory for {sku}",
        ),
        ("find out whether we still have {sku}", "count the units of {sku}"),
    ),
    Intent(
        "credit",
        'a = find_customer(email="{email}")\nb = add_credit(customer=a.id, amount={amount})',
        (
            "give {email} {amount} in store credit",
            "add a credit of {amount} for {email}",
            "{email} gets a voucher worth {amount}",
            "put {amount} on the account of {email}",
        ),
        ("top up the balance of {email} by {amount}", "we owe {email} a credit of {amount}"),
    ),
    Intent(
        "reserve",
        'a = find_customer(email="{email}")\nb = check_stock(sku="{sku}")\n'
        'c = reserve(sku="{sku}", warehouse=b.warehouse, customer=a.id)',
        (
            "reserve {sku} for {email}",
            "hold one {sku} for {email}",
            "{email} wants a {sku} put aside",
            "keep a {sku} back for {email}",
        ),
        ("set aside a unit of {sku} for {email}", "{email} would like to reserve {sku}"),
    ),
    Intent(
        "escalate",
        'a = find_customer(email="{email}")\nb = on_call(team="{team}")\n'
        "c = open_ticket(customer=a.id, agent=b.agent)",
        (
            "escalate {email} to {team}",
            "open a {team} ticket for {email}",
            "{email} needs help from the {team} team",
            "pass the case of {email} to whoever is on call in {team}",
        ),
        ("have someone in {team} look after {email}", "raise a ticket with {team} about {email}"),
    ),
)

CHAT = Intent(
    "no-tool",
    "",
    (
        "hello, this is {name} from {city}",
        "thanks {name}, that is all for today",
        "good morning from {city}, {name} here",
        "I am {name}, new in the {city} office. What can you do",
        "{name} in {city} says you were a great help",
    ),
    ("bye for now, {name} signing off in {city}", "hi, {name} speaking. How are you"),
)

_ORDER_SO_FAR = ("Who has {order} now?", "It is with the post.")
_CUSTOMER_SO_FAR = ("Is {email} one of ours?", "Yes.")
_SOLUTIONS = {intent.name: intent.solution for intent in INTENTS}

# Each of these means nothing without the turn before it.
FOLLOW_UPS = (
    Intent(
        "cancel-it",
        _SOLUTIONS["cancel"],
        ("then cancel it", "stop that order"),
        ("in that case scrap it",),
        _ORDER_SO_FAR,
    ),
    Intent(
        "move-it",
        _SOLUTIONS["address"],
        ("send it to {city} instead", "change its address to {city}"),
        ("redirect it to {city}",),
        _ORDER_SO_FAR,
    ),
    Intent(
        "credit-them",
        _SOLUTIONS["credit"],
        ("give them {amount} in store credit", "add a credit of {amount} for them"),
        ("top up their balance by {amount}",),
        _CUSTOMER_SO_FAR,
    ),
    Intent(
        "that-one",
        _SOLUTIONS["refund"],
        ("it is {order}", "order {order}"),
        ("sorry, I meant {order}",),
        ("Refund my order.", "Which order?"),
    ),
)

# Each of these lacks a value that only the user can give.
UNCLEAR = (
    Intent(
        "which-order",
        'a = bdi.ask(question="Which order?")',
        ("refund my order", "cancel an order for me", "track a parcel", "send an invoice"),
        ("one of the orders has to be cancelled", "I need tracking for something"),
    ),
    Intent(
        "which-product",
        'a = bdi.ask(question="Which product?")',
        ("check the stock", "see how many are left"),
        ("find out whether we still have any",),
    ),
)
