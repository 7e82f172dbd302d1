"""Wording that commands, reports and the console share."""

from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `--help` imports this module, and must be quick.
    from detector.store.statistics import Flags, Misses

_FEWEST_FOUND = 3  # With fewer harmful audits, an estimate is mostly luck, and only its bound says something.


def counted(number: int, noun: str) -> str:
    """As in "1 case" and "2 cases"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def age(span: timedelta) -> str:
    minutes = max(int(span.total_seconds() // 60), 0)
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h" if span < timedelta(days=2) else counted(span.days, "day")


def precision(flags: "Flags") -> str:
    if flags.too_few or not flags.interval:
        return f"too few to tell ({counted(flags.reviewed, 'flag')} reviewed)"
    return f"{flags.precision:.1%} [{flags.interval[0]:.1%}, {flags.interval[1]:.1%}]"


def misses(found: "Misses") -> str:
    if found.too_few or not found.estimate_interval:
        return f"too few to tell ({counted(found.reviewed, 'audit')} reviewed)"
    least, most = found.estimate_interval
    if found.harmful < _FEWEST_FOUND:
        return f"at most {most:,.0f}"
    return f"about {found.estimate:,.0f} [{least:,.0f}, {most:,.0f}]"
