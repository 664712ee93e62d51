"""The types that hooks take and return, and the core names that the other packages import.

The names in `__all__` are stable. The others are for `bdi_hooks`, `bdi_adapters`, `bdi_training`
and `bdi_dashboard`, which ship in the same wheel, and may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bdi_plugin.catalog.arguments import argument_faults, coerced, shape_at
    from bdi_plugin.catalog.catalog import respell, suggest
    from bdi_plugin.catalog.facts import (
        EQUALS,
        Fact,
        FactLiteral,
        Slot,
        Term,
        holds,
        is_open,
        may_match,
        show_fact,
        term,
    )
    from bdi_plugin.catalog.operations import OperandError
    from bdi_plugin.catalog.results import Results, UnknownFieldError
    from bdi_plugin.catalog.shapes import Shape, kind_of
    from bdi_plugin.catalog.sources import as_runnable
    from bdi_plugin.catalog.tool import Action, Tool
    from bdi_plugin.cli.drawing import draw_plan
    from bdi_plugin.cli.inputs import read_declarations
    from bdi_plugin.cli.options import (
        AgentOption,
        AnyAgentOption,
        HomeOption,
        JsonOption,
        NamespaceOption,
        RegistryOption,
        StoreOption,
        open_store,
        parse_age,
    )
    from bdi_plugin.cli.output import format_time, print_json, print_table, print_text
    from bdi_plugin.effects import (
        NO_STREAM,
        Effect,
        Work,
        blocking,
        in_thread,
        invoking,
        run_async,
        run_sync,
    )
    from bdi_plugin.errors import BDIError, MissingExtraError
    from bdi_plugin.estimate.prices import Prices, given_prices, listed_prices
    from bdi_plugin.home import (
        DEFAULT_AGENT,
        Location,
        agent_name,
        home_path,
        registry_location,
        store_location,
    )
    from bdi_plugin.library.embedder import MiniLM
    from bdi_plugin.library.overview import library_overview
    from bdi_plugin.logs.importer import read_runs
    from bdi_plugin.plain_data import decode_json
    from bdi_plugin.plans.canonical import normalized, step_label, without_implied_edges
    from bdi_plugin.plans.graph import set_bits
    from bdi_plugin.plans.identifiers import identifiers, mentions
    from bdi_plugin.plans.operators import BRANCHING
    from bdi_plugin.plans.rewriting import rewrite_value
    from bdi_plugin.plans.stand_ins import Replacer, stand_in
    from bdi_plugin.plans.steps import ASK, CONTROL, LLM, REPLAN, STOPS, SUBGOAL, Step, fresh_id
    from bdi_plugin.plans.text_reader import PARAMETER
    from bdi_plugin.plans.text_writer import write_step, write_tool, write_value
    from bdi_plugin.plans.values import (
        ITEM,
        SEEN,
        Operation,
        Ref,
        Text,
        UnresolvedError,
        as_text,
        computes,
        leaves,
        literals,
        references,
        resolve,
        substitute,
        walk,
    )
    from bdi_plugin.plugins.context import Context
    from bdi_plugin.plugins.manager import OFFLINE, SCORING, choose_offer, make_manager
    from bdi_plugin.plugins.node import Node
    from bdi_plugin.plugins.problems import Edit, Fix, Report
    from bdi_plugin.policy import matches
    from bdi_plugin.prompts import (
        clipped,
        describe_calls,
        retry_message,
        subgoal_text,
        tool_outline,
    )
    from bdi_plugin.records.authors import author_of, handover_of, is_write
    from bdi_plugin.records.lifting import shape_of
    from bdi_plugin.records.messages import messages_of, read_thread, text_of
    from bdi_plugin.records.run import SUCCESS, Call, Feedback, PlanShape, Status, new_id
    from bdi_plugin.records.subgoals import subgoal_arguments
    from bdi_plugin.records.target_plan import target_plan
    from bdi_plugin.records.thread import Exchange, Thread
    from bdi_plugin.runtime.dependencies import Dependencies
    from bdi_plugin.runtime.loop import begin, plan_only
    from bdi_plugin.runtime.options import Options
    from bdi_plugin.runtime.planning_request import NEXT_KEY, PlanningRequest, planning_request_of
    from bdi_plugin.runtime.savings import offers_withdrawn
    from bdi_plugin.runtime.session import Session
    from bdi_plugin.runtime.state import EXECUTE
    from bdi_plugin.runtime.user_request import read_request
    from bdi_plugin.store.corrections import problems_with
    from bdi_plugin.store.curves import Curves, Progress, Training
    from bdi_plugin.store.database import StoreError
    from bdi_plugin.store.forks import reset_after_fork
    from bdi_plugin.store.queries import (
        PERIODS,
        Period,
        RunCounts,
        RunFilter,
        RunScope,
        agents_in,
        check_writable,
        count_runs,
        location_of,
        namespaces_in,
        sample_runs,
        search_runs,
        spool_report,
        store_version,
        thread_around,
        time_span,
    )
    from bdi_plugin.store.redaction import FieldNames, rewrite_run, run_payload, run_values
    from bdi_plugin.store.verdicts import give_verdict, retract_verdict
    from bdi_plugin.transcripts.builder import Transcript, in_written_order
    from bdi_plugin.transcripts.conversations import (
        OWN_WORK,
        Conversation,
        link_conversations,
        split_conversations,
        why_unreadable,
        why_unusable,
    )
    from bdi_plugin.transcripts.format import DONE, UNKNOWN, Parameter, TranscriptFormat
    from bdi_plugin.transcripts.learn_format import LoggedCalls, learn_format
    from bdi_plugin.transcripts.lines import (
        BARE,
        MISTAKES,
        QUOTED,
        SCALAR,
        UnusableLineError,
        read_line,
    )
    from bdi_plugin.transcripts.logs import Logs, newest_runs, read_logs
    from bdi_plugin.transcripts.references import Scope, Target
    from bdi_plugin.transcripts.results import went_through
    from bdi_plugin.transcripts.schemas import schemas_differ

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

# Each module is imported on first use, so that a command pays only for what it needs.
_NAMES = {
    "catalog.arguments": "argument_faults coerced shape_at",
    "catalog.catalog": "respell suggest",
    "catalog.facts": "EQUALS Fact FactLiteral Slot Term holds is_open may_match show_fact term",
    "catalog.operations": "OperandError",
    "catalog.results": "Results UnknownFieldError",
    "catalog.shapes": "Shape kind_of",
    "catalog.sources": "as_runnable",
    "catalog.tool": "Action Tool",
    "cli.drawing": "draw_plan",
    "cli.inputs": "read_declarations",
    "cli.options": (
        "AgentOption AnyAgentOption HomeOption JsonOption NamespaceOption RegistryOption "
        "StoreOption open_store parse_age"
    ),
    "cli.output": "format_time print_json print_table print_text",
    "effects": "NO_STREAM Effect Work blocking in_thread invoking run_async run_sync",
    "errors": "BDIError MissingExtraError",
    "home": "DEFAULT_AGENT agent_name Location home_path registry_location store_location",
    "library.embedder": "MiniLM",
    "library.overview": "library_overview",
    "logs.importer": "read_runs",
    "plain_data": "decode_json",
    "plans.canonical": "normalized step_label without_implied_edges",
    "plans.graph": "set_bits",
    "plans.identifiers": "identifiers mentions",
    "plans.operators": "BRANCHING",
    "plans.rewriting": "rewrite_value",
    "plans.stand_ins": "Replacer stand_in",
    "plans.steps": "ASK CONTROL LLM REPLAN STOPS SUBGOAL Step fresh_id",
    "plans.text_reader": "PARAMETER",
    "plans.text_writer": "write_step write_tool write_value",
    "plans.values": (
        "ITEM SEEN Operation Ref Text UnresolvedError as_text computes leaves literals "
        "references resolve substitute walk"
    ),
    "plugins.context": "Context",
    "plugins.manager": "OFFLINE SCORING choose_offer make_manager",
    "plugins.node": "Node",
    "plugins.problems": "Edit Fix Report",
    "policy": "matches",
    "prompts": "clipped describe_calls retry_message subgoal_text tool_outline",
    "records.lifting": "shape_of",
    "records.messages": "messages_of read_thread text_of",
    "records.run": "SUCCESS Call Feedback PlanShape Status new_id",
    "records.subgoals": "subgoal_arguments",
    "records.target_plan": "target_plan",
    "records.thread": "Exchange Thread",
    "runtime.dependencies": "Dependencies",
    "runtime.loop": "begin plan_only",
    "runtime.options": "Options",
    "runtime.planning_request": "NEXT_KEY PlanningRequest planning_request_of",
    "runtime.savings": "offers_withdrawn",
    "runtime.session": "Session",
    "runtime.state": "EXECUTE",
    "runtime.user_request": "read_request",
    "store.corrections": "problems_with",
    "store.curves": "Training Progress Curves",
    "store.database": "StoreError",
    "store.forks": "reset_after_fork",
    "store.queries": (
        "PERIODS Period RunCounts RunFilter RunScope agents_in check_writable count_runs "
        "location_of namespaces_in sample_runs search_runs spool_report store_version "
        "thread_around time_span"
    ),
    "store.redaction": "FieldNames rewrite_run run_payload run_values",
    "transcripts.builder": "Transcript in_written_order",
    "transcripts.conversations": (
        "OWN_WORK Conversation link_conversations split_conversations why_unreadable why_unusable"
    ),
    "transcripts.format": "DONE UNKNOWN Parameter TranscriptFormat",
    "transcripts.learn_format": "LoggedCalls learn_format",
    "transcripts.lines": "BARE MISTAKES QUOTED SCALAR UnusableLineError read_line",
    "transcripts.logs": "Logs newest_runs read_logs",
    "transcripts.schemas": "schemas_differ",
    "transcripts.references": "Scope Target",
    "transcripts.results": "went_through",
    "records.authors": "author_of handover_of is_write",
    "store.verdicts": "give_verdict retract_verdict",
    "estimate.prices": "Prices given_prices listed_prices",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f"bdi_plugin.{_MODULES[name]}")
        return globals().setdefault(name, getattr(module, name))
