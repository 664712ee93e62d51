"""The ways in which the store can fail."""

from bdi_plugin.errors import BDIError


class StoreError(BDIError):
    """The store cannot be reached or used."""


class StalledError(StoreError):
    """The database has not answered in the time that an agent waits for it."""


class RefusedError(StoreError):
    """The database refuses the data itself, so trying again would not help."""


class UnknownRunError(BDIError, KeyError):
    """No run has that id."""

    def __str__(self) -> str:
        return str(self.args[0])
