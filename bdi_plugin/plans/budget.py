"""Holds a computation within the limits on its work and on the size of its values."""

from typing import Any

from bdi_plugin.limits import Limits
from bdi_plugin.plans.nodes import Inexact, UnresolvedError

# Python's own loops copy or compare about this many items in the time of one of our operations.
_BULK = 64


class Budget:
    """Counts operations and measures values. Past a limit, it raises `UnresolvedError`."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._left = limits.operations
        # Each entry holds on to its value, so that the value's `id` is not reused.
        self._sizes: dict[int, tuple[int, Any]] = {}

    def spend(self, operations: int) -> None:
        self._left -= operations
        if self._left < 0:
            raise UnresolvedError(
                f"the computation is past the limit of {self.limits.operations:,} operations"
            )

    def read(self, value: Any, times: int = 1) -> None:
        """Pay for passes over the whole of a value. It may hold nothing that is `Inexact`."""
        self.spend(self.size(value) * times // _BULK)

    def allow_size(self, size: int) -> None:
        if size > self.limits.value_size:
            raise UnresolvedError(
                f"a computed value is past the value_size limit of {self.limits.value_size:,} "
                "items and characters"
            )

    def allow_digits(self, digits: float) -> None:
        if digits > self.limits.digits:
            raise UnresolvedError(f"a number is past the limit of {self.limits.digits:,} digits")

    def size(self, value: Any) -> int:
        """Count the items and characters in a value, as often as it would be written out."""
        if isinstance(value, str):
            return len(value) or 1
        if isinstance(value, Inexact):
            value.refuse()
        if not isinstance(value, list | dict):
            return 1 + value.bit_length() // 32 if isinstance(value, int) else 1
        if (known := self._sizes.get(id(value))) is None:
            self.spend(len(value) // 4)
            inner = [*value, *value.values()] if isinstance(value, dict) else value
            known = self._sizes[id(value)] = (sum(map(self.size, inner)) or 1, value)
        return known[0]
