"""The types that hooks take and return, beyond those of `bdi_plugin` itself."""

from bdi_plugin.planning.loop import Node
from bdi_plugin.planning.session import Session
from bdi_plugin.plans.plan import Step
from bdi_plugin.plans.values import Ref, Text
from bdi_plugin.store.records import Call, Feedback
from bdi_plugin.thread import Thread
from bdi_plugin.verification.context import Context
from bdi_plugin.verification.problems import Edit, Fix, Report

__all__ = [
    "Call",
    "Context",
    "Edit",
    "Feedback",
    "Fix",
    "Node",
    "Ref",
    "Report",
    "Session",
    "Step",
    "Text",
    "Thread",
]
