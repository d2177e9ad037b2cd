"""Finds the running IPython shell, follows its cells, and shows diagnostics wherever the user is."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from miscast.model.findings import Report
from miscast.report import styled, text_format
from miscast.report.styled import Line
from miscast.runtime.interpreter.exits import flush_streams, usable_stderr


def current_shell() -> Any:
    """None outside IPython, which is never imported for this."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None


def show_report(report: Report, start: str, closing: str = "") -> None:
    """Shows nothing if nothing was found."""
    if report.findings or report.unchecked or report.internal_errors:
        _show(text_format.render(report, start, closing))


def _show(lines: list[Line]) -> None:
    shell = current_shell()
    if getattr(shell, "kernel", None) is None:
        flush_streams()
        with suppress(OSError):  # nobody is listening
            styled.write(lines, usable_stderr(sys.stderr, getattr(sys.stderr, "encoding", None)))
        return
    from miscast.report import html_format

    shell.display_pub.publish({"text/plain": styled.plain(lines).rstrip("\n"), "text/html": html_format.render(lines)})


class Follower:
    """Keeps a shell's history of cells up to date for as long as anything watches it."""

    def __init__(self) -> None:
        from miscast.source.live_cells import History

        self.history = History()
        self.users = 0
        self.running: list[str] = []  # a magic such as `%%capture` runs a cell inside a cell

    def on_start(self, cell: Any) -> None:
        self.running.append(cell.raw_cell)

    def on_end(self, result: Any) -> None:
        # An empty cell ends without having started, and so does the one in which we began to follow.
        # It is known by its text, since IPython describes anew a cell whose event loop was interrupted.
        if self.running and (result is None or result.info.raw_cell == self.running[-1]):
            self.running.pop()


_followers: WeakKeyDictionary[Any, Follower] = WeakKeyDictionary()


@contextmanager
def following(shell: Any) -> Iterator[Follower]:
    from miscast.source import live_cells

    follower = _followers.get(shell) or _followers.setdefault(shell, Follower())
    events = {"pre_run_cell": follower.on_start, "post_run_cell": follower.on_end}
    if not follower.users:
        follower.history.catch_up(shell)
        follower.running.clear()
        shell.compile = live_cells.following(shell, follower.history, lambda: len(follower.running))
        for event, callback in events.items():
            shell.events.register(event, callback)
    follower.users += 1
    try:
        yield follower
    finally:
        follower.users -= 1
        if not follower.users:
            shell.compile = getattr(shell.compile, "__wrapped__", shell.compile)
            for event, callback in events.items():
                shell.events.unregister(event, callback)
