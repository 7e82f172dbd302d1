"""Signs of life from a post that takes many model calls, so that whoever watches doesn't take it for stuck."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[], None]] = ContextVar("progress", default=lambda: None)
"""Set it before starting a task. It hears of that task's work alone."""


def made() -> None:
    listener.get()()
