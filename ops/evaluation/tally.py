"""Gathering a run's results into its report. Of each verdict it keeps a few numbers, and only so many flips whole."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from detector.content import Picture
from detector.evidence.nearest import Array
from detector.messages import LABELS, Action, Label, Verdict
from kb_sync.calibration.rehearsal import THRESHOLDS, calibration_error, reliability
from ops.evaluation.arms import Arm
from ops.evaluation.curve import Step, curve
from ops.evaluation.engine import Result, Trial

FIGURES = ("accuracy", "macro_f1", "auroc", "precision", "recall")
RESAMPLES = 2000
_ERROR = 2
RECORDED = "recorded"
MOST_FLIPS = 200


@dataclass(frozen=True, eq=False)
class Sample:
    """Labelled posts: 0 is benign, 1 harmful and, in `said`, 2 an error."""

    truth: Array
    said: Array
    scores: Array

    @classmethod
    def of(cls, rows: Sequence[tuple[Label, Label | None, float | None]]) -> "Sample":
        """From each post's true label, and its verdict's label and score."""
        truth = np.array([LABELS.index(true) for true, _, _ in rows], dtype=int)
        said = np.array([LABELS.index(label) if label else _ERROR for _, label, _ in rows], dtype=int)
        given = np.array([np.nan if score is None else score for _, _, score in rows], dtype=float)
        # With no probabilities the label is the score. An error ranks beyond every score, at the wrong end.
        scores = np.where(said == _ERROR, np.where(truth == 1, -1, 2), np.where(np.isnan(given), said, given))
        return cls(truth, said, scores)

    @cached_property
    def _ranks(self) -> Array:
        return np.unique(self.scores, return_inverse=True)[1]

    def confusion(self, weights: Array | None = None) -> Array:
        """Rows are the truth, columns what was said."""
        return np.bincount(3 * self.truth + self.said, weights, 6).reshape(2, 3)

    def figures(self, weights: Array | None = None) -> Array:
        """FIGURES, with NaN for one that is undefined. `weights` counts each post that many times."""
        weights = np.ones(len(self.truth)) if weights is None else weights
        matrix = self.confusion(weights)
        right, true, called = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)[:2]
        benign, harmful = (np.bincount(self._ranks, weights * (self.truth == label)) for label in (0, 1))
        present = true + called > 0
        with np.errstate(invalid="ignore", divide="ignore"):
            macro_f1 = np.sum(2 * right[present] / (true + called)[present]) / present.sum()
            auroc = harmful @ (benign.cumsum() - benign / 2) / true.prod()
            return np.array([right.sum() / true.sum(), macro_f1, auroc, right[1] / called[1], right[1] / true[1]])

    @cached_property
    def resampled(self) -> Array:
        """The figures on each bootstrap resample. Samples of one size get the same resamples, so they pair up."""
        random, size = np.random.default_rng(0), len(self.truth)
        draws = (np.bincount(random.integers(size, size=size), minlength=size) for _ in range(RESAMPLES))
        return np.array([self.figures(weights) for weights in draws])

    def by_threshold(self) -> list[dict[str, float | None]]:
        """Precision and recall of calling harmful each post whose score is at least the threshold."""
        rows = []
        for threshold in THRESHOLDS:
            flagged = self.scores >= threshold
            caught = int(self.truth[flagged].sum())
            precision = caught / int(flagged.sum()) if flagged.any() else None
            recall = caught / int(self.truth.sum()) if self.truth.any() else None
            rows.append({"threshold": threshold, "precision": precision, "recall": recall})
        return rows


def named(values: Array) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in zip(FIGURES, values, strict=True)}


def intervals(resampled: Array) -> dict[str, list[float] | None]:
    """The 95% percentile interval of each figure, over the resamples in which it is defined."""
    defined = (values[~np.isnan(values)] for values in resampled.T)
    return {
        name: np.percentile(values, [2.5, 97.5]).tolist() if len(values) else None
        for name, values in zip(FIGURES, defined, strict=True)
    }


def difference(sample: Sample, baseline: Sample) -> dict[str, dict[str, Any]]:
    """Each figure minus the baseline's on the same posts, with its paired interval."""
    spread = intervals(sample.resampled - baseline.resampled)
    gaps = named(sample.figures() - baseline.figures())
    return {name: {"difference": gap, "interval": spread[name]} for name, gap in gaps.items()}


@dataclass(frozen=True, slots=True)
class _Said:
    label: Label | None
    score: float | None
    action: Action
    decided_by: str
    calibrated: bool


@dataclass(frozen=True)
class Flip:
    post_id: str
    text: str
    pictures: list[Picture]
    truth: Label | None
    verdicts: dict[str, Verdict]
    """The baseline's, then each that differs from it."""


class Tally:
    def __init__(self, arms: Sequence[Arm]) -> None:
        self._arms = arms
        self._truth: list[Label | None] = []
        self._said: dict[str, dict[int, _Said]] = defaultdict(dict)
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._steps: dict[str, list[Step]] = defaultdict(list)
        self._refits: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._posts = Counter[str]()
        self.flips: list[Flip] = []

    def add(self, result: Result) -> None:
        example = result.example
        verdicts = {RECORDED: example.recorded} if example.recorded else {}
        verdicts |= {name: trial.verdict for name, trial in result.trials.items()}
        for name, verdict in verdicts.items():
            self._said[name][len(self._truth)] = _Said(
                verdict.label, verdict.score, verdict.action, verdict.decided_by, bool(verdict.calibration_id)
            )
        self._truth.append(example.label)
        for name, trial in result.trials.items():
            self._count(name, trial)
        hidden = [trial.hidden for trial in result.trials.values()]
        same_id, same_content = any(each.same_id for each in hidden), any(each.same_content for each in hidden)
        self._posts.update(posts=int(same_id or same_content), same_id=int(same_id), same_content=int(same_content))
        self._posts.update(expired=int(result.expired), from_ledger=int(result.expired and not result.content.unseen))

        (first, baseline), *others = verdicts.items()
        differing = {name: v for name, v in others if (v.label, v.action) != (baseline.label, baseline.action)}
        self._posts["flipped"] += bool(differing)
        if differing and len(self.flips) < MOST_FLIPS:
            pictures = [_thumbnail(picture) for picture in result.content.pictures[:4]]
            shown = {first: baseline, **differing}
            self.flips.append(Flip(example.post.id, result.content.text[:4000], pictures, example.label, shown))

    def report(self, models: dict[str, str | None], learn: bool) -> dict[str, Any]:
        names = [arm.name for arm in self._arms]
        samples = {name: self._sample(name, range(len(self._truth))) for name in names}
        pairs = [*((RECORDED, name) for name in names if self._said[RECORDED]), *combinations(names, 2)]
        labelled = sum(label is not None for label in self._truth)
        return {
            "posts": len(self._truth),
            "labelled": labelled,
            "label_coverage": labelled / len(self._truth),
            "overlap": {name: self._posts[name] for name in ("posts", "same_id", "same_content")},
            "expired_images": {"posts": self._posts["expired"], "taken_from_ledger": self._posts["from_ledger"]},
            "flipped": self._posts["flipped"],
            "variants": {
                arm.name: self._variant(arm, samples[arm.name], models[arm.name], learn) for arm in self._arms
            },
            "comparisons": [self._comparison(baseline, name, samples) for baseline, name in pairs],
        }

    def learning(self, name: str) -> dict[str, Any]:
        return {"curve": curve(self._steps[name]), "refits": self._refits[name]}

    def _count(self, name: str, trial: Trial) -> None:
        usage, counts = trial.usage, self._counts[name]
        counts.update(model_calls=usage.calls, cached_calls=usage.cached, errors=int(trial.verdict.error is not None))
        counts.update(prompt_tokens=usage.prompt_tokens, output_tokens=usage.output_tokens)
        self._seconds[name].append(usage.seconds)
        is_flagged, is_reviewed = trial.verdict.action != "allow", trial.lesson.case is not None
        self._steps[name].append(Step(self._truth[-1] == "harmful", is_flagged, is_reviewed, usage.calls))
        self._refits[name] += [
            {"posts": len(self._truth), "promoted": bool(each.calibration_id), "reason": each.reason}
            for each in trial.lesson.refits
        ]

    def _sample(self, name: str, places: Any) -> Sample | None:
        said = self._said[name]
        rows = [(truth, said[place].label, said[place].score) for place in places if (truth := self._truth[place])]
        return Sample.of(rows) if rows else None

    def _variant(self, arm: Arm, sample: Sample | None, model: str | None, learn: bool) -> dict[str, Any]:
        actions, seconds = Counter(said.action for said in self._said[arm.name].values()), self._seconds[arm.name]
        median, slow = np.percentile(seconds, [50, 95]).tolist()
        figures: dict[str, Any] = {"n": len(self._truth), "labelled": 0, **dict.fromkeys(FIGURES)}
        if sample:
            figures |= {
                "labelled": len(sample.truth),
                **named(sample.figures()),
                "intervals": intervals(sample.resampled),
                "confusion": {
                    truth: dict(zip((*LABELS, "error"), row, strict=True))
                    for truth, row in zip(LABELS, sample.confusion().tolist(), strict=True)
                },
                "thresholds": sample.by_threshold(),
            }
            figures |= self._calibration(arm.name)
            settled = [place for place, said in self._said[arm.name].items() if said.decided_by == "quick"]
            figures["harmful_quick"] = sum(self._truth[place] == "harmful" for place in settled)
            if learn:
                figures["errors_by_reviews_seen"] = (sample.truth != sample.said).cumsum().tolist()
        return figures | {
            "actions": {action: actions[action] / len(seconds) for action in ("allow", "review", "block")},
            "decided_by": dict(Counter(said.decided_by for said in self._said[arm.name].values())),
            **self._counts[arm.name],
            "latency_seconds": {"mean": float(np.mean(seconds)), "p50": median, "p95": slow},
            "model": model,
            "policy": arm.policy.name,
            "policy_version": arm.policy.version,
            "kb": {"revision": arm.revision, "cases": arm.overlap.cases, "patterns": arm.overlap.patterns},
        }

    def _calibration(self, name: str) -> dict[str, Any]:
        """Over the labelled posts whose scores claim to be probabilities."""
        rows = [(self._truth[place], said) for place, said in self._said[name].items() if self._truth[place]]
        claimed = [(truth == "harmful", said.score) for truth, said in rows if said.calibrated and said.label]
        if not claimed:
            return {}
        bins = reliability(*np.array(claimed, float).T)
        lost = sum(truth == "harmful" and said.decided_by == "screen" for truth, said in rows)
        return {"calibration_error": calibration_error(bins), "reliability": bins, "harmful_screened": lost}

    def _comparison(self, baseline: str, name: str, samples: dict[str, Sample | None]) -> dict[str, Any]:
        before, after = self._said[baseline], self._said[name]
        changes = Counter(
            f"{said.action} to {after[place].action}"
            for place, said in before.items()
            if (said.label, said.action) != (after[place].label, after[place].action)
        )
        found = {
            "baseline": baseline,
            "variant": name,
            "n": len(before),
            "changed": changes.total(),
            "changes": dict(changes),
        }
        # The ledger may hold only some of the posts, and a comparison needs the same ones on both sides.
        old, new = (self._sample(each, before) if baseline == RECORDED else samples[each] for each in (baseline, name))
        if not (old and new):
            return found
        was, now = old.truth == old.said, new.truth == new.said
        return found | {
            "fixed": int((now & ~was).sum()),
            "broken": int((was & ~now).sum()),
            **difference(new, old),
        }


def _thumbnail(picture: Picture) -> Picture:
    image, output = picture.open(), io.BytesIO()
    image.thumbnail((360, 360))
    image.save(output, "JPEG", quality=75)
    return Picture(output.getvalue())
