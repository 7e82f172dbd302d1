"""Results on standard output; notes and progress on standard error. Users' text is never markup or a control code."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from detector import jsontext
from detector.jsontext import printable


def emit(*values: object) -> None:
    """A line of JSON for each."""
    for value in values:
        _write(jsontext.dumps(value))


def say(text: str = "") -> None:
    _write(printable(text).encode())


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def report(fields: Mapping[str, object], as_json: bool) -> None:
    if as_json:
        return emit(fields)
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        say(f"{name.replace('_', ' '):<{width}}  {printable(value)}".rstrip())


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in headings:
        grid.add_column(Text(heading), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 200)
    with console.capture() as captured:
        console.print(grid)
    _write("\n".join(line.rstrip() for line in captured.get().splitlines()).encode())


def shortened(text: str | None, width: int) -> str:
    text = " ".join((text or "").split())
    return text if len(text) <= width else text[: width - 1] + "…"


@contextmanager
def progress(what: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Gives a function to call for each step done: a bar on a terminal, otherwise a line now and then."""
    if sys.stderr.isatty():
        columns = (what, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, disable=total == 0) as bar:
            task = bar.add_task(what, total=total)
            yield lambda: bar.advance(task)
        return
    done, told = 0, time.monotonic()

    def step() -> None:
        nonlocal done, told
        done += 1
        if done == total or time.monotonic() - told > 15:
            told = time.monotonic()
            note(f"{what}: {done}" + (f" of {total}" if total else ""))

    yield step


def _write(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
