"""Errors whose message is meant for the person who caused them."""


class BDIError(Exception):
    """Something that the user can put right. The command line prints it as one line."""


class PlanSyntaxError(BDIError, ValueError):
    """The source is not a plan, or is past a limit."""


class MissingExtraError(BDIError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs an extra; run: pip install "bdi-plugin[{extra}]"')
