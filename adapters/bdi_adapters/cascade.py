"""`Cascade`, a planner that tries the small model first and hands over to the big one."""

import logging
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig

from bdi_adapters.calibration import novelty, threshold
from bdi_adapters.canary import SPOT_CHECK, is_spot_check
from bdi_adapters.manifest import Manifest
from bdi_adapters.planner import LocalPlanner
from bdi_plugin.extend import (
    NEXT_KEY,
    BDIError,
    Effect,
    PlanningRequest,
    Work,
    blocking,
    handover_of,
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
        small: The planner that goes first, once it has a live adapter.
        big: The model that plans what the adapter hands over. Without it, the host agent does.
        precision: For an adapter that writes whole plans: the share of the accepted plans that
            should be right.
        wrong_writes: For an adapter that reads transcripts: the share of its turns with a write
            that may have a wrong one. The default is what `bdi train --wrong-writes` was given.

    Raises:
        ValueError: `precision` or `wrong_writes` is out of range.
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
            raise ValueError(f"precision must be above 0 and below 1, not {precision!r}")
        if wrong_writes is not None and not 0 <= wrong_writes <= 1:
            raise ValueError(f"wrong_writes must be a share from 0 to 1, not {wrong_writes!r}")
        self._small, self._big = small, big
        self._precision, self._wrong_writes = precision, wrong_writes
        self._warned, self._agent_name = False, getattr(small, "_agent_name", None)
        self.reads_examples = big is not None
        """Whether the library's examples reach a model that can use them."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **_: Any) -> BaseMessage:
        """Plan with the small model, or hand over.

        Args:
            input: The prompt's messages. Any prompt that is not for planning goes to `big`.
            config: The config to pass to either model.

        Returns:
            The reply. After a hand-over, `response_metadata["handover"]` has the reason.

        Raises:
            BDIError: The prompt is not for planning, and there is no `big`.
        """
        return run_sync(self._reply(input, config))

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **_: Any
    ) -> BaseMessage:
        """The async version of `invoke`."""
        return await run_async(self._reply(input, config))

    def _reply(self, given: Any, config: RunnableConfig | None) -> Work[BaseMessage]:
        reason = None
        if planning := planning_request_of(given):
            try:
                outcome = yield from self._attempt(given, config, planning)
            except Exception as error:
                log.warning("The small planner failed, so the big model takes over: %r", error)
                outcome = "error"
            if not isinstance(outcome, str):
                return outcome
            reason = outcome
        if self._big is None:
            if planning is None:
                raise BDIError(
                    "a Cascade with no big model can only plan; "
                    "pass answer_model to BDI, or big to Cascade"
                )
            about = {"model_name": type(self).__name__, "handover": reason, NEXT_KEY: "host"}
            return AIMessage("pass", response_metadata=about)
        reply: BaseMessage = yield invoking(self._big, given, config)
        about = {"model_name": type(self._big).__name__, **reply.response_metadata}
        return reply.model_copy(update={"response_metadata": {**about, "handover": reason}})

    def _attempt(
        self, given: Any, config: Any, planning: PlanningRequest
    ) -> Work[BaseMessage | str]:
        """Return the small model's reply, or the reason to hand over."""
        run, serving = planning.run, self._small._versions(planning)
        if any(turn.kind != "stage" for turn in run.turns) or planning.stepwise:
            return "refused" if run.plan is None and run.turns else "later turn"
        if reason := handover_of(run):
            return reason
        if (version := (yield blocking(lambda: serving.version_for(planning)))) is None:
            if not self._warned:
                self._warned = True
                log.warning("No adapter is live, so the big model acts; see `bdi adapters list`")
            return "no adapter"
        if not run.turns and is_spot_check(serving.rollout, run):
            return SPOT_CHECK
        small = self._small
        caution: dict[str, Any] = {"cautious": True, "wrong_writes": self._wrong_writes}
        reply: BaseMessage = yield Effect(
            lambda: small.invoke(given, config, **caution),
            lambda: small.ainvoke(given, config, **caution),
        )
        if (version := reply.response_metadata["adapter"]) is None:
            return "no adapter"
        if NEXT_KEY in reply.response_metadata:
            return self._kept_stage(reply)
        manifest = (yield blocking(lambda: serving.serve(version))).manifest
        return self._reason_to_distrust(reply, manifest, planning) or reply

    def _kept_stage(self, reply: BaseMessage) -> BaseMessage | str:
        """Return a stage's reply, or the reason to hand over to `big` at once.

        If the adapter gives up in mid-stage, its confident steps run before `big` is asked.
        """
        about = reply.response_metadata
        if self._big is None or about[NEXT_KEY] != "host":
            return reply
        if not about["step_confidences"]:
            return str(about["handover"])
        return reply.model_copy(update={"response_metadata": {**about, NEXT_KEY: "stage"}})

    def _reason_to_distrust(
        self, reply: BaseMessage, manifest: Manifest, planning: PlanningRequest
    ) -> str | None:
        """Return the reason to hand over a whole plan, or None if it is trusted."""
        calibration = manifest.calibration
        if manifest.style.changed(planning.outline["parameters"]):
            return "tools changed"
        if novelty(calibration.words, planning.run.request, reply.text) > calibration.novelty:
            return "unfamiliar"
        sure = reply.response_metadata["confidence"] >= threshold(calibration, self._precision)
        return None if sure else "unsure"
