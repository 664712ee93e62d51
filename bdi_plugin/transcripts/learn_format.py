"""Learns a transcript format from logged conversations."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from bdi_plugin.catalog.catalog import Catalog
from bdi_plugin.plans.identifiers import mentions
from bdi_plugin.plans.steps import CONTROL
from bdi_plugin.plans.values import literals
from bdi_plugin.transcripts.builder import end_of, in_written_order, sentences_of
from bdi_plugin.transcripts.conversations import Conversation
from bdi_plugin.transcripts.format import Parameter, ToolFormat, TranscriptFormat, View
from bdi_plugin.transcripts.learn_parameters import (
    Moment,
    Use,
    aliases_for,
    learn_parameter,
    prose_parameters,
)
from bdi_plugin.transcripts.learn_views import Choice, declared_views, list_view, outcome_view
from bdi_plugin.transcripts.references import Result
from bdi_plugin.transcripts.results import identity, list_of, went_through
from bdi_plugin.transcripts.schemas import parameter_types

_MOST_CALLS, _CALLS_OF_A_TOOL = 30_000, 1_000
_SAID_CHARACTERS, _RECENT_RESULTS = 4_000, 30
_REWRITE_CHARACTERS = 300
_REPLY_LENGTHS = (64, 128, 256, 512)


class LoggedCalls:
    """A sample of the calls in the taught turns, by tool, from the newest conversations.

    `uses` has each call's arguments, and `followed` has its result with the tool called next.
    """

    def __init__(self, conversations: Sequence[Conversation], catalog: Catalog) -> None:
        self.uses: dict[str, list[Use]] = defaultdict(list)
        self.followed: dict[str, list[tuple[Result, str]]] = defaultdict(list)
        self.longest_turn = 0
        reads = {t.name: ToolFormat(alias="", read_only=t.traits.read_only) for t in catalog}
        self._reads, read = TranscriptFormat(tools=reads), 0
        for number, conversation in enumerate(reversed(conversations)):
            tools = {call.tool for call in conversation.thread.calls if went_through(call)}
            if any(len(self.uses.get(tool, ())) < _CALLS_OF_A_TOOL for tool in tools - CONTROL):
                self._add(number, conversation)
                if (read := read + len(conversation.thread.calls)) > _MOST_CALLS:
                    break

    def _add(self, number: int, conversation: Conversation) -> None:
        said = written = reply = ""
        results: list[Result] = []
        for turn, exchange in enumerate(conversation.thread.exchanges):
            said = f"{said}\n{reply}\n{exchange.request}"[-_SAID_CHARACTERS:]
            known = f"{conversation.thread.instructions[:_SAID_CHARACTERS]}\n{said}"
            calls = [c for c in exchange.calls if went_through(c) and c.tool not in CONTROL]
            calls = in_written_order(calls, exchange.request, self._reads)
            for call, following in zip_longest(calls, calls[1:]):
                recent = results[-_RECENT_RESULTS:]
                moment = Moment(number, f"{reply}\n{exchange.request}", known, written, recent)
                results.append(Result(call))
                written = "\n".join([written, *literals(call.args)])[-_SAID_CHARACTERS:]
                if turn in conversation.taught:
                    self.longest_turn = max(self.longest_turn, len(calls))
                    if len(self.uses[call.tool]) < _CALLS_OF_A_TOOL:
                        self.uses[call.tool].append(Use(call.args, moment))
                        self.followed[call.tool].append(
                            (results[-1], following.tool if following else "")
                        )
            reply = exchange.reply

    def prose_tools(self) -> dict[str, list[str]]:
        """Return the tools that take prose, each with the names of its prose parameters."""
        found = {tool: prose_parameters(uses) for tool, uses in sorted(self.uses.items())}
        return {tool: names for tool, names in found.items() if names}


def learn_format(
    conversations: Sequence[Conversation],
    catalog: Catalog,
    parent: TranscriptFormat | None = None,
    host_only: Collection[str] = (),
) -> TranscriptFormat:
    """Learn a format from conversations. Tools and parameters keep the parent's aliases.

    Args:
        conversations: The training conversations, oldest first.
        catalog: The tools' declarations, as far as the logs have them.
        parent: The format of the adapter that training continues from.
        host_only: Tools to leave to the host, beside those that take prose or are declared so.
    """
    logged, old = LoggedCalls(conversations, catalog), parent.tools if parent else {}
    names, prose = sorted(logged.uses), logged.prose_tools()
    aliases = aliases_for(names, {name: tool.alias for name, tool in old.items()})
    arguments: dict[str, Parameter] = {}
    for name in names:
        tool = catalog.get(name)
        declared = tool.traits.host_only if tool else None
        if name not in host_only and not (name in prose if declared is None else declared):
            takes = tool.takes if tool else None
            before = old[name].arguments if name in old else None
            arguments[name] = learn_parameter("", logged.uses[name], takes, before)
    choices = _choices(arguments, logged)
    tools = {}
    for name in names:
        tool = catalog.get(name)
        tools[name] = ToolFormat(
            alias=aliases[name],
            arguments=arguments.get(name, Parameter()),
            views=_views(logged.followed[name], choices[name], tool.traits.view if tool else None),
            read_only=not catalog.writes(name),
            host_only=name not in arguments,
            parameters=sorted(tool.takes.fields) if tool else None,
            types=parameter_types(tool.takes) if tool else None,
        )
    return TranscriptFormat(
        tools=tools,
        reply_characters=_reply_characters(conversations[-2_000:]),
        usual_instructions=_usual_instructions(conversations[-2_000:]),
        most_calls=logged.longest_turn + 4,
    )


def _choices(
    arguments: dict[str, Parameter], logged: LoggedCalls
) -> dict[str, dict[str, list[Choice]]]:
    """Return the list items that later calls took a value from, by tool and then by list."""
    choices: dict[str, dict[str, list[Choice]]] = defaultdict(lambda: defaultdict(list))
    for tool, parameter in arguments.items():
        for use in logged.uses[tool]:
            for inner, value in _referenced(parameter, use.value):
                for owner, field in (source for source in inner.sources if list_of(source[1])):
                    items, same = list_of(field), identity(value)
                    found = (
                        Choice(result, path[: items.count(".") + 1], use.moment.request)
                        for result in reversed(use.moment.results)
                        if result.call.tool == owner
                        for path, other in result.fields.get(field, ())
                        if identity(other) == same
                    )
                    choices[owner][items] += filter(None, [next(found, None)])
    return choices


def _referenced(parameter: Parameter, value: Any) -> Iterator[tuple[Parameter, Any]]:
    """Yield the parts of an argument that can be written as references, with their parameters."""
    if parameter.sources:
        yield parameter, value
    if isinstance(value, dict):
        for name in value.keys() & parameter.fields.keys():
            yield from _referenced(parameter.fields[name], value[name])
    elif isinstance(value, list) and parameter.item:
        for item in value:
            yield from _referenced(parameter.item, item)


def _views(
    followed: list[tuple[Result, str]],
    choices: dict[str, list[Choice]],
    declared: Sequence[str] | None,
) -> list[View]:
    results = [result for result, _ in followed]
    lists = [list_view(items, choices[items], results) for items in sorted(choices)]
    if declared is None:
        # A list that is shown already says whether it is empty, and how long it is.
        outcome, shown = outcome_view(followed), [view.items for view in lists if view.shown]
        fields = outcome.fields if outcome else []
        fields = [name for name in fields if f"{name}.*".lstrip(".") not in shown]
        return [*([View(fields=fields)] if fields else []), *lists]
    views = declared_views(declared, results)
    hidden = (view for view in lists if all(view.items != other.items for other in views))
    return [*views, *(view.model_copy(update={"shown": False}) for view in hidden)]


def _reply_characters(conversations: Sequence[Conversation]) -> int:
    """Return how much of a reply's end keeps nearly all the values that only a reply gave."""
    lost, calls = Counter[int](), 0
    for conversation in conversations:
        known, replies = "", list[str]()
        for exchange in conversation.thread.exchanges:
            known = f"{known}\n{exchange.request}"[-_SAID_CHARACTERS:]
            for call in exchange.calls:
                calls += 1
                for text in (t for t in literals(call.args) if not mentions(known, t)):
                    for most in _REPLY_LENGTHS if any(mentions(r, text) for r in replies) else ():
                        lost[most] += not any(mentions(end_of(r, most), text) for r in replies)
                known = "\n".join([known, *literals(call.args)])
            replies = [*replies[-5:], exchange.reply]
    enough = (most for most in _REPLY_LENGTHS if lost[most] <= 0.005 * calls)
    return next(enough, _REPLY_LENGTHS[-1])


def _usual_instructions(conversations: Sequence[Conversation]) -> frozenset[str] | None:
    """Return hashes of the sentences that at least 80% of the system prompts have.

    The result is None if the system prompt never varied, or was only rewritten once or twice.
    """
    prompts = Counter(conversation.thread.instructions for conversation in conversations)
    if len(prompts) <= 1:
        return None
    counts: Counter[str] = Counter()
    for prompt, count in prompts.items():
        counts.update(dict.fromkeys(sentences_of(prompt), count))
    usual = frozenset(key for key, count in counts.items() if count >= 0.8 * len(conversations))
    varying = (text for p in prompts for key, text in sentences_of(p).items() if key not in usual)
    rewritten = len(prompts) <= 3 and sum(map(len, varying)) > _REWRITE_CHARACTERS * len(prompts)
    return None if rewritten else usual
