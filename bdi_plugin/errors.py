"""Errors that users can fix, with messages written for them."""


class BDIError(Exception):
    """The base of errors that the user can fix. The command line prints each as one line."""


class PlanSyntaxError(BDIError, ValueError):
    """The text or JSON cannot be parsed as a plan, or exceeds one of the `Limits`."""


class MissingExtraError(BDIError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs an extra; run: pip install "bdi-plugin[{extra}]"')
