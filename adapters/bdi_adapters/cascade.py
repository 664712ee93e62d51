"""`Cascade`: the small model first, and the big one wherever that cannot be trusted."""

import logging
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from bdi_adapters.calibration import novelty, threshold
from bdi_adapters.planner import LocalPlanner
from bdi_plugin.execution.effects import Work, adrive, blocking, drive, invoking
from bdi_plugin.planning.occasion import Occasion, occasion_of

log = logging.getLogger(__name__)


class Cascade(Runnable[Any, BaseMessage]):
    """A planner. Each turn that goes to the big model is logged with the reason.

    Args:
        small: Plans first, once it has a live adapter.
        big: Takes unfamiliar requests, unsure or refused plans, replans and all other calls.
        precision: The share of the small model's kept plans that should be right.
    """

    def __init__(self, small: LocalPlanner, big: BaseChatModel, *, precision: float = 0.95) -> None:
        if not 0 < precision < 1:
            raise ValueError(f"precision is between 0 and 1, not {precision!r}")
        self._small, self._big, self._precision = small, big, precision
        self._warned = False

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> BaseMessage:
        return drive(self._reply(input, config))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **_: Any
    ) -> BaseMessage:
        return await adrive(self._reply(input, config))

    def _reply(self, given: Any, config: RunnableConfig | None) -> Work[BaseMessage]:
        reason = None
        if occasion := occasion_of(self._small._convert_input(given).to_messages()):
            try:
                outcome = yield from self._attempt(given, config, occasion)
            except Exception as error:
                log.warning("The small planner failed, so the big one plans: %r", error)
                outcome = "error"
            if not isinstance(outcome, str):
                return outcome
            reason = outcome
        reply: BaseMessage = yield invoking(self._big, given, config)
        about = {"model_name": type(self._big).__name__, **reply.response_metadata}
        return reply.model_copy(update={"response_metadata": {**about, "handover": reason}})

    def _attempt(self, given: Any, config: Any, occasion: Occasion) -> Work[BaseMessage | str]:
        """The small model's reply, or the reason to hand over."""
        run, serving = occasion.run, self._small._serving
        if run.turns or occasion.stepwise:
            return "refused" if run.plan is None and run.turns else "later turn"
        if (yield blocking(lambda: serving.version_for(occasion))) is None:
            if not self._warned:
                self._warned = True
                log.warning("No adapter is live, so the big model plans; see `bdi adapters list`")
            return "no adapter"
        reply: BaseMessage = yield invoking(self._small, given, config)
        if (version := reply.response_metadata["adapter"]) is None:
            return "no adapter"
        manifest = (yield blocking(lambda: serving.serve(version))).manifest
        seen = manifest.calibration
        if manifest.style.changed(occasion.outline["parameters"]):
            return "tools changed"
        if novelty(seen.words, run.request, reply.text) > seen.novelty:
            return "unfamiliar"
        sure = reply.response_metadata["confidence"] >= threshold(seen, self._precision)
        return reply if sure else "unsure"
