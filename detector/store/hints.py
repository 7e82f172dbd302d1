"""What SQLite's planner needs to be told. It keeps no statistics, and takes any equality for a rare one."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


class _Usually(FunctionElement[bool]):
    inherit_cache = True


def usually(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """A condition that most rows meet, so that another's index is chosen before its own."""
    return _Usually(condition)


@compiles(_Usually)
def _as_it_is(element: _Usually, compiler: SQLCompiler, **options: Any) -> str:
    return f"({compiler.process(element.clauses, **options)})"


@compiles(_Usually, "sqlite")
def _hinted(element: _Usually, compiler: SQLCompiler, **options: Any) -> str:
    return f"likely({compiler.process(element.clauses, **options)})"
