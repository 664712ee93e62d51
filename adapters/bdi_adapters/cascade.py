"""`Cascade`: the small model first, and the big one wherever that cannot be trusted."""

import logging
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from bdi_adapters.calibration import novelty, threshold
from bdi_adapters.manifest import Manifest
from bdi_adapters.planner import LocalPlanner
from bdi_plugin.extend import (
    NEXT_KEY,
    BDIError,
    Effect,
    PlanningRequest,
    Work,
    blocking,
    invoking,
    planning_request_of,
    run_async,
    run_sync,
)

log = logging.getLogger(__name__)


class Cascade(Runnable[Any, BaseMessage]):
    """A planner that lets an adapter make the calls that it is sure of, and hands the rest over.

    It can hand over in the middle of a turn, and whoever takes over sees every finished call.
    Each hand-over is logged with its reason.

    Args:
        small: Plans first, once it has a live adapter.
        big: Plans what the adapter leaves. Without it, the host agent goes on by itself.
        precision: For an adapter that writes whole plans: the share of those kept that should
            be right.
        wrong_writes: For an adapter that reads transcripts: the share of its turns with a write
            that may have a wrong one. The default is what `bdi train --wrong-writes` was given.
    """

    def __init__(
        self,
        small: LocalPlanner,
        big: BaseChatModel | None = None,
        *,
        precision: float = 0.95,
        wrong_writes: float | None = None,
    ) -> None:
        if not 0 < precision < 1:
            raise ValueError(f"precision is between 0 and 1, not {precision!r}")
        if wrong_writes is not None and not 0 <= wrong_writes <= 1:
            raise ValueError(f"wrong_writes is a share from 0 to 1, not {wrong_writes!r}")
        self._small, self._big = small, big
        self._precision, self._wrong_writes = precision, wrong_writes
        self._warned = False
        self.reads_examples = big is not None
        """Whether the library's examples reach a model that can use them."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> BaseMessage:
        return run_sync(self._reply(input, config))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **_: Any
    ) -> BaseMessage:
        return await run_async(self._reply(input, config))

    def _reply(self, given: Any, config: RunnableConfig | None) -> Work[BaseMessage]:
        reason = None
        if planning := planning_request_of(given):
            try:
                outcome = yield from self._attempt(given, config, planning)
            except Exception as error:
                log.warning("The small planner failed, so the big model goes on: %r", error)
                outcome = "error"
            if not isinstance(outcome, str):
                return outcome
            reason = outcome
        if self._big is None:
            if planning is None:
                raise BDIError("this cascade only plans; give BDI an answer_model, or it a big one")
            about = {"model_name": type(self).__name__, "handover": reason, NEXT_KEY: "host"}
            return AIMessage("pass", response_metadata=about)
        reply: BaseMessage = yield invoking(self._big, given, config)
        about = {"model_name": type(self._big).__name__, **reply.response_metadata}
        return reply.model_copy(update={"response_metadata": {**about, "handover": reason}})

    def _attempt(
        self, given: Any, config: Any, planning: PlanningRequest
    ) -> Work[BaseMessage | str]:
        """The small model's reply, or the reason to hand over."""
        run, serving = planning.run, self._small._serving
        if any(turn.kind != "stage" for turn in run.turns) or planning.stepwise:
            return "refused" if run.plan is None and run.turns else "later turn"
        if reason := next((turn.handover for turn in run.turns if turn.handover), None):
            return reason
        if (version := (yield blocking(lambda: serving.version_for(planning)))) is None:
            if not self._warned:
                self._warned = True
                log.warning("No adapter is live, so the big model acts; see `bdi adapters list`")
            return "no adapter"
        small = self._small
        care: dict[str, Any] = {"cautious": True, "wrong_writes": self._wrong_writes}
        reply: BaseMessage = yield Effect(
            lambda: small.invoke(given, config, **care),
            lambda: small.ainvoke(given, config, **care),
        )
        if (version := reply.response_metadata["adapter"]) is None:
            return "no adapter"
        if NEXT_KEY in reply.response_metadata:
            return self._kept_stage(reply)
        manifest = (yield blocking(lambda: serving.serve(version))).manifest
        return self._doubt(reply, manifest, planning) or reply

    def _kept_stage(self, reply: BaseMessage) -> BaseMessage | str:
        """With a big planner, the steps that the adapter was sure of run before that is asked."""
        about = reply.response_metadata
        if self._big is None or about[NEXT_KEY] != "host":
            return reply
        if not about["step_confidences"]:
            return str(about["handover"])
        return reply.model_copy(update={"response_metadata": {**about, NEXT_KEY: "stage"}})

    def _doubt(
        self, reply: BaseMessage, manifest: Manifest, planning: PlanningRequest
    ) -> str | None:
        """The reason not to trust a whole plan, if there is one."""
        seen = manifest.calibration
        if manifest.style.changed(planning.outline["parameters"]):
            return "tools changed"
        if novelty(seen.words, planning.run.request, reply.text) > seen.novelty:
            return "unfamiliar"
        sure = reply.response_metadata["confidence"] >= threshold(seen, self._precision)
        return None if sure else "unsure"
