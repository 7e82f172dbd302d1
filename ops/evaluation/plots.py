"""The report's plots, as SVG data URIs."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from detector.jsontext import well_formed

_TITLES = {"accuracy": "Accuracy", "macro_f1": "Macro-F1", "auroc": "AUROC"}

Variants = Mapping[str, Mapping[str, Any]]


def plots(variants: Variants) -> dict[str, str]:
    """A data URI for each plot that the figures allow, by its caption."""
    import matplotlib

    labelled = {well_formed(name): figures for name, figures in variants.items() if figures["labelled"]}
    drawn = {"Share of each action": _actions}
    if labelled:
        drawn = {"Quality, with 95% intervals": _quality, "Precision and recall by threshold": _thresholds} | drawn
    if any("reliability" in figures for figures in labelled.values()):
        drawn["Calibration: scores against the share that is harmful"] = _reliability
    if any("errors_by_reviews_seen" in figures for figures in labelled.values()):
        drawn = {"Errors against reviews seen": _learning} | drawn
    if any("curve" in figures for figures in labelled.values()):
        drawn = {"The learning curve. A dotted line is a promotion": _curve} | drawn
    style: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
    with matplotlib.rc_context(style):
        return {caption: _svg(draw(labelled or variants)) for caption, draw in drawn.items()}


def _figure(height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(9, height), layout="constrained")


def _with_legend(figure: Any, axes: Any) -> Any:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def _svg(figure: Any) -> str:
    output = io.BytesIO()
    figure.savefig(output, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(output.getvalue()).decode()}"


def _quality(variants: Variants) -> Any:
    figure = _figure(0.9 + 0.32 * len(variants))
    for axes, (key, title) in zip(figure.subplots(1, 3, sharey=True), _TITLES.items(), strict=True):
        for place, figures in enumerate(variants.values()):
            if figures[key] is not None:
                axes.plot(figures["intervals"][key], [place, place], color=f"C{place}")
                axes.plot(figures[key], place, "o", color=f"C{place}")
        axes.set(title=title, xlim=(-0.02, 1.02), ylim=(len(variants) - 0.5, -0.5))
        axes.set_yticks(range(len(variants)), list(variants))
        axes.grid(axis="x", alpha=0.3)
    return figure


def _thresholds(variants: Variants) -> Any:
    figure = _figure(2.8)
    for axes, key in zip(figure.subplots(1, 2, sharey=True), ("precision", "recall"), strict=True):
        for name, figures in variants.items():
            rows = figures["thresholds"]
            axes.plot([row["threshold"] for row in rows], [row[key] for row in rows], ".-", label=name)
        axes.set(title=key.capitalize(), xlabel="score at or above", xlim=(0, 1.02), ylim=(-0.02, 1.02))
        axes.grid(alpha=0.3)
    return _with_legend(figure, axes)


def _reliability(variants: Variants) -> Any:
    figure = _figure(3.4)
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for place, (name, figures) in enumerate(variants.items()):
        if bins := figures.get("reliability"):
            scores, harmful, shares = ([each[key] for each in bins] for key in ("score", "harmful", "share"))
            axes.plot(scores, harmful, color=f"C{place}", label=f"{name}: error {figures['calibration_error']:.3f}")
            axes.scatter(scores, harmful, [300 * share for share in shares], f"C{place}")
    axes.set(xlabel="mean score; a dot's area is its share of posts", ylabel="share harmful")
    axes.grid(alpha=0.3)
    return _with_legend(figure, axes)


def _actions(variants: Variants) -> Any:
    figure = _figure(0.7 + 0.32 * len(variants))
    axes, left = figure.subplots(), [0.0] * len(variants)
    for action, colour in (("allow", "#5b9f8b"), ("review", "#e6b455"), ("block", "#b5483f")):
        shares = [figures["actions"][action] for figures in variants.values()]
        axes.barh(list(variants), shares, left=left, color=colour, label=action)
        left = [start + share for start, share in zip(left, shares, strict=True)]
    axes.set(xlim=(0, 1), ylim=(len(variants) - 0.5, -0.5))
    return _with_legend(figure, axes)


def _learning(variants: Variants) -> Any:
    figure = _figure(3)
    axes = figure.subplots()
    for name, figures in variants.items():
        axes.plot([0, *figures["errors_by_reviews_seen"]], label=name)
    axes.set(xlabel="reviews seen", ylabel="errors so far")
    axes.locator_params(integer=True)
    axes.grid(alpha=0.3)
    return _with_legend(figure, axes)


def _curve(variants: Variants) -> Any:
    figure = _figure(2.8)
    titles = {"accuracy": "Accuracy on each stretch", "reviews": "Reviews so far", "model_calls": "Model calls so far"}
    for axes, (key, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for place, (name, figures) in enumerate(variants.items()):
            points = figures["curve"]
            axes.plot([each["posts"] for each in points], [each[key] for each in points], f"C{place}.-", label=name)
            for refit in figures["refits"]:
                if refit["promoted"]:
                    axes.axvline(refit["posts"], color=f"C{place}", linestyle=":")
        axes.set(title=title, xlabel="posts", xlim=(0, None), ylim=(0, 1.02 if key == "accuracy" else None))
        axes.grid(alpha=0.3)
    return _with_legend(figure, axes)
