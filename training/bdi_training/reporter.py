"""Progress output for training and evaluation, and their process-wide settings."""

import ctypes
import logging
import platform
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")

_LINE_EVERY_SECONDS = 20
_ESTIMATE_AFTER_SHARE = 0.1


class ProgressReporter:
    """Prints messages and progress bars, by default to stderr so that `--json` output is clean."""

    def __init__(self, *, stderr: bool = True) -> None:
        self.console = Console(
            stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self.watcher: Callable[[str, float, float | None], None] = lambda *_: None
        """Is also told of each bar's title, the share done and the seconds left."""

    def say(self, text: str, style: str | None = None) -> None:
        self.console.print(text, style=style)

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[float, str], None]]:
        """Yield a function that updates a progress bar.

        If the output is not a terminal, a line is printed every 20 seconds instead.
        """
        columns = (TextColumn(title), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        note = TextColumn("{task.description}")
        live, began = self.console.is_terminal, (last := time.monotonic())
        with Progress(
            *columns,
            note,
            console=self.console,
            disable=not live,
            transient=True,
            refresh_per_second=1,
            speed_estimate_period=300,
        ) as progress:
            task = progress.add_task("", total=1.0)

            def update(share: float, words: str) -> None:
                nonlocal last
                progress.update(task, completed=share, description=words)
                spent = time.monotonic() - began
                seconds = spent * (1 - share) / share if share > _ESTIMATE_AFTER_SHARE else None
                self.watcher(title, share, seconds)
                if not live and time.monotonic() - last > _LINE_EVERY_SECONDS:
                    last, filled = time.monotonic(), round(20 * share)
                    left = "" if seconds is None else f", {seconds:.0f} s left"
                    bar = "#" * filled + "." * (20 - filled)
                    self.say(f"{title} [{bar}] {share:.0%} {words}{left}")

            yield update

    def gather(self, title: str, items: Iterable[T], total: int) -> list[T]:
        """Collect the items into a list while showing a progress bar."""
        gathered = []
        with self.bar(title) as update:
            for item in items:
                gathered.append(item)
                update(len(gathered) / total, f"{len(gathered)}/{total}")
        return gathered


def configure_process() -> None:
    """Quieten logging and tune malloc, for a process that only trains or evaluates."""
    from transformers.utils import logging as transformers_logging

    transformers_logging.disable_progress_bar()
    transformers_logging.set_verbosity_error()
    # A planner under test is expected to fail, and its score says how often.
    logging.getLogger("bdi_plugin.runtime.session").setLevel(logging.ERROR)
    if platform.libc_ver()[0] == "glibc":
        # glibc hands each large tensor back to the kernel, and faulting it in again is a fifth of a
        # training step. These are M_MMAP_MAX and M_TRIM_THRESHOLD.
        libc = ctypes.CDLL(None)
        libc.mallopt(-4, 0)
        libc.mallopt(-1, 2**31 - 1)
        # With one arena (M_ARENA_MAX), threads reuse each other's freed memory.
        libc.mallopt(-8, 1)
