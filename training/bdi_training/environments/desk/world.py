"""The desk's state, and the tools that read and change it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from typing_extensions import TypedDict

from bdi_plugin import declare

Team = Literal["billing", "shipping", "security", "returns"]
_Row = TypeVar("_Row")


class Customer(TypedDict):
    id: str
    name: str


class Order(TypedDict):
    id: str
    customer: str
    total: float
    status: str
    city: str


class Parcel(TypedDict):
    carrier: str
    days: int


class Stock(TypedDict):
    warehouse: str
    units: int


class Duty(TypedDict):
    agent: str


class Receipt(TypedDict):
    id: str


@dataclass
class World:
    """The shop's data and tools. `ledger` records every change, and `reads` every look-up."""

    customers: dict[str, Customer] = field(default_factory=dict)
    orders: dict[str, Order] = field(default_factory=dict)
    parcels: dict[str, Parcel] = field(default_factory=dict)
    stock: dict[str, Stock] = field(default_factory=dict)
    rota: dict[str, Duty] = field(default_factory=dict)
    ledger: list[tuple[Any, ...]] = field(default_factory=list)
    reads: list[tuple[str, str]] = field(default_factory=list)

    def tools(self) -> list[Callable[..., Any]]:
        return [
            self.find_customer,
            self.latest_order,
            self.get_order,
            self.track_order,
            self.check_stock,
            self.on_call,
            self.refund,
            self.cancel_order,
            self.change_address,
            self.send_invoice,
            self.add_credit,
            self.reserve,
            self.open_ticket,
        ]

    @declare(read_only=True)
    def find_customer(self, email: str) -> Customer:
        """Find a customer by email address."""
        return self._read(self.customers, "customer", email).copy()

    @declare(read_only=True)
    def latest_order(self, customer: str) -> Order:
        """Get the newest order of a customer id."""
        newest = {order["customer"]: order for order in self.orders.values()}
        return self._read(newest, "customer id", customer).copy()

    @declare(read_only=True)
    def get_order(self, order: str) -> Order:
        """Get an order by its id."""
        return self._read(self.orders, "order", order).copy()

    @declare(read_only=True)
    def track_order(self, order: str) -> Parcel:
        """See when an order will arrive."""
        return self._read(self.parcels, "parcel for order", order).copy()

    @declare(read_only=True)
    def check_stock(self, sku: str) -> Stock:
        """See where a product is kept and how many are left."""
        return self._read(self.stock, "product", sku).copy()

    @declare(read_only=True)
    def on_call(self, team: Team) -> Duty:
        """See which agent of a team is on duty."""
        return self._read(self.rota, "team", team).copy()

    def refund(self, order: str, amount: float) -> Receipt:
        """Pay an order back. The amount is normally its total."""
        found = self._open_order(order)
        if not 0 < amount <= found["total"]:
            raise ValueError(f"the amount must be above 0 and at most {found['total']}")
        found["status"] = "refunded"
        return self._change("refund", order, amount)

    def cancel_order(self, order: str) -> Receipt:
        """Cancel an order."""
        self._open_order(order)["status"] = "cancelled"
        return self._change("cancellation", order)

    def change_address(self, order: str, city: str) -> Receipt:
        """Send an order to another city."""
        self._open_order(order)["city"] = city
        return self._change("address", order, city)

    def send_invoice(self, order: str, customer: str) -> Receipt:
        """Send an order's invoice to the customer id that placed it."""
        if _get(self.orders, "order", order)["customer"] != customer:
            raise ValueError(f"{customer} did not place {order}")
        return self._change("invoice", order)

    def add_credit(self, customer: str, amount: int) -> Receipt:
        """Give store credit to a customer id."""
        return self._change("credit", self._known(customer), amount)

    def reserve(self, sku: str, warehouse: str, customer: str) -> Receipt:
        """Hold one unit of a product, at its warehouse, for a customer id."""
        stock = _get(self.stock, "product", sku)
        if stock["warehouse"] != warehouse or not stock["units"]:
            raise ValueError(f"{warehouse} has no {sku}")
        self._known(customer)
        stock["units"] -= 1
        return self._change("hold", sku, customer)

    def open_ticket(self, customer: str, agent: str) -> Receipt:
        """Open a ticket for a customer id and give it to an agent on duty."""
        if {"agent": agent} not in self.rota.values():
            raise ValueError(f"{agent} is not on duty")
        return self._change("ticket", self._known(customer), agent)

    def _read(self, table: dict[str, _Row], kind: str, key: str) -> _Row:
        self.reads.append((kind, key))
        return _get(table, kind, key)

    def _known(self, customer: str) -> str:
        return _get({c["id"]: c for c in self.customers.values()}, "customer id", customer)["id"]

    def _open_order(self, order: str) -> Order:
        found = _get(self.orders, "order", order)
        if found["status"] != "open":
            raise ValueError(f"{order} is already {found['status']}")
        return found

    def _change(self, kind: str, key: str, *details: Any) -> Receipt:
        self.ledger.append((kind, key, *details))
        return {"id": f"{kind}/{key}"}


def _get(table: dict[str, _Row], kind: str, key: str) -> _Row:
    if key not in table:
        raise ValueError(f"there is no {kind} {key}")
    return table[key]
