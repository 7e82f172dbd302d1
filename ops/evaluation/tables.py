"""A report as tables, for the terminal and for one self-contained page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from detector.jsontext import printable
from ops.evaluation.plots import plots
from ops.evaluation.tally import RECORDED, Flip

Report = dict[str, Any]
_HEADLINE = {"accuracy": "accuracy", "macro_f1": "macro-F1", "auroc": "AUROC"}
_CONFUSIONS = [(truth, said) for truth in ("harmful", "benign") for said in ("harmful", "benign", "error")]
_COSTS = ("allow", "review", "block", "errors", "calls", "cached", "tokens in", "tokens out", "model s p50 / p95")


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[object]]


def tables(report: Report) -> list[Table]:
    variants = report["variants"]
    labelled = {name: figures for name, figures in variants.items() if figures["labelled"]}
    baselines = (RECORDED, next(iter(variants)))
    points = [(each["posts"], name, each) for name, figures in variants.items() for each in figures.get("curve", ())]
    found = [
        Table(
            "Quality, with 95% intervals" + (" (biased: see the notes)" if report["biased"] else ""),
            ["variant", *_HEADLINE.values(), "precision", "recall"],
            [_quality(name, figures) for name, figures in labelled.items()],
        ),
        Table(
            "What changed, with paired 95% intervals",
            ["variant", "against", "changed", "fixed", "broken", *_HEADLINE.values()],
            [_comparison(each) for each in report["comparisons"] if each["baseline"] in baselines],
        ),
        Table(
            "Confusion: the true label, then the verdict's",
            ["variant", *(f"{truth} → {said}" for truth, said in _CONFUSIONS)],
            [[name, *(v["confusion"][truth][said] for truth, said in _CONFUSIONS)] for name, v in labelled.items()],
        ),
        Table(
            "Calibration",
            ["variant", "calibration error", "screened", "harmful among them"],
            [_calibration(name, figures) for name, figures in labelled.items() if "calibration_error" in figures],
        ),
        Table(
            "The quick look",
            ["variant", "settled", "harmful among them"],
            [
                [name, v["decided_by"]["quick"], v["harmful_quick"]]
                for name, v in labelled.items()
                if "quick" in v["decided_by"]
            ],
        ),
        Table(
            "The learning curve: quality since the row before, and totals so far",
            ["posts", "variant", "accuracy", "macro-F1", "reviews", "model calls"],
            [_point(name, each) for _, name, each in sorted(points, key=lambda point: point[0])],
        ),
        Table("Actions and cost", ["variant", *_COSTS], [_cost(name, figures) for name, figures in variants.items()]),
    ]
    return [table for table in found if table.rows]


def page(report: Report, flips: Sequence[Flip]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=printable,
    )
    return templates.get_template("report.html").render(
        report=report,
        tables=[table for table in (*tables(report), _by_threshold(report)) if table.rows],
        plots=plots(report["variants"]),
        flips=flips,
    )


def _number(value: float | None, interval: Sequence[float] | None = None, sign: str = "") -> str:
    if value is None:
        return "–"
    return f"{value:{sign}.3f}" + (f" [{interval[0]:{sign}.2f}, {interval[1]:{sign}.2f}]" if interval else "")


def _quality(name: str, figures: dict[str, Any]) -> list[object]:
    headline = (_number(figures[key], figures["intervals"][key]) for key in _HEADLINE)
    return [name, *headline, _number(figures["precision"]), _number(figures["recall"])]


def _point(name: str, point: dict[str, Any]) -> list[object]:
    quality = _number(point["accuracy"]), _number(point["macro_f1"])
    return [point["posts"], name, *quality, point["reviews"], point["model_calls"]]


def _calibration(name: str, figures: dict[str, Any]) -> list[object]:
    screened = figures["decided_by"].get("screen", 0)
    return [name, _number(figures["calibration_error"]), screened, figures["harmful_screened"]]


def _comparison(found: dict[str, Any]) -> list[object]:
    gaps = [
        _number(found[key]["difference"], found[key]["interval"], "+") if key in found else "–" for key in _HEADLINE
    ]
    changed = f"{found['changed']} of {found['n']}"
    return [found["variant"], found["baseline"], changed, found.get("fixed", "–"), found.get("broken", "–"), *gaps]


def _cost(name: str, figures: dict[str, Any]) -> list[object]:
    counts = [figures[key] for key in ("errors", "model_calls", "cached_calls", "prompt_tokens", "output_tokens")]
    latency = "{p50:.2f} / {p95:.2f}".format(**figures["latency_seconds"])
    return [name, *(f"{share:.1%}" for share in figures["actions"].values()), *counts, latency]


def _by_threshold(report: Report) -> Table:
    columns = {name: figures["thresholds"] for name, figures in report["variants"].items() if figures["labelled"]}
    rows: list[list[object]] = [
        [cells[0]["threshold"], *(f"{_number(cell['precision'])} / {_number(cell['recall'])}" for cell in cells)]
        for cells in zip(*columns.values(), strict=True)
    ]
    return Table("Precision / recall by threshold", ["score at or above", *columns], rows)
