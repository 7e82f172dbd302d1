"""`patmd calibrate`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ops.cli import shell, terminal

if TYPE_CHECKING:
    from detector.policies import Policy
    from ops.results import Calibrated
    from ops.settings import Settings
    from ops.wiring import Parts

app = typer.Typer()

_CHANGES = {
    "threshold": "the label's threshold",
    "judge_weight": "the judge's weight",
    "flags_stand_from": "the score of a sure judge",
    "screen_below": "the screen's cut",
    "quick_below": "the quick look's cut",
    "audit_rate": "the budget's audit rate",
    "budget_clears_flags": "the budget decides the judge's flags",
}


@shell.with_store(app)
async def calibrate(
    parts: "Parts",
    file: Annotated[
        Path | None,
        typer.Argument(help="A labelled random sample. Default: the imported cases, and reviewed flags and audits."),
    ] = None,
    policy: shell.Policy = None,
    limit: Annotated[
        int, typer.Option(min=0, help="The most posts sent to the judge, of those with no stored score.")
    ] = 300,
    screen: Annotated[
        float | None, typer.Option(help="The share of harmful posts that the screen may lose. 0 turns it off.")
    ] = None,
    quick: Annotated[
        float | None, typer.Option(help="The share of harmful posts that the quick look may lose. 0 turns it off.")
    ] = None,
    precision: Annotated[
        float | None, typer.Option(help="The precision wanted of blocks. At first, and after 0, it is 0.95.")
    ] = None,
    prevalence: Annotated[
        float | None, typer.Option(help="The harmful share of your traffic. At first, and after 0, the sample's.")
    ] = None,
    reviews_per_day: Annotated[
        int | None, typer.Option(help="How many posts your team can review in a day. 0 ends the budget.")
    ] = None,
    posts_per_day: Annotated[int | None, typer.Option(help="How many posts come in a day.")] = None,
    off: Annotated[
        bool, typer.Option("--off", help="Go back to the judge alone, forget the choices, and stop refits.")
    ] = False,
    rollback: Annotated[bool, typer.Option("--rollback", help="Go back to the calibration before this one.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Put it in force even if it fails its test.")] = False,
    maps: shell.Maps = None,
    labels: shell.Labels = None,
    images: shell.Images = None,
    encoding: shell.Encoding = None,
    rejects: shell.Rejects = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and store nothing.")] = False,
    as_json: shell.Json = False,
) -> bool:
    """Learn how to weigh the cases and the judge, so that scores are probabilities.

    It goes live only if it tests better than what is in force. Workers also do this by themselves as reviews gather.
    Your choices, from --screen to --posts-per-day, are kept for the next calibration until you change them.
    """
    from kb_sync.files.options import FileOptions
    from ops.cli import inputs

    chosen = parts.policies.one(policy)
    if off and rollback:
        raise typer.BadParameter("give --off or --rollback, not both")
    if off or rollback:
        await (_turn_off if off else _roll_back)(parts, chosen, dry_run, as_json)
        return True

    options = FileOptions.from_flags(maps or [], labels or [], images, chosen.name, encoding)
    with inputs.RejectLog(file or Path("-"), rejects) as log:
        done = await shell.moderator(parts).calibrate(
            file,
            policy=chosen.name,
            limit=limit,
            options=options,
            on_reject=log.add,
            screen=screen,
            quick=quick,
            precision=precision,
            prevalence=prevalence,
            reviews_per_day=reviews_per_day,
            posts_per_day=posts_per_day,
            dry_run=dry_run,
            force=force,
        )
    if as_json:
        terminal.emit(vars(done) | {"rejected": log.count})
    elif not done.passes:
        _print_tables(done)
        terminal.say(f"\nIt {'would not go' if dry_run else 'did not go'} live, as {done.reason}.")
        terminal.say(
            f"{_rival(done).capitalize()} stays in force. More labels may help, or add --force to use it anyway."
        )
        return not log.count
    else:
        _print_tables(done)
        terminal.say(f"\nIt {'would go' if dry_run else 'is'} live, as {done.reason}.")
        _print_changes(done)
        terminal.say()
        own_file = _file_of(chosen, [*parts.settings.policies, policy or ""])
        for line in (*_conclusions(done), _block_advice(done, chosen, own_file), *_shortcuts(done)):
            terminal.say(f"- {line}")
    for note in _notes(done, chosen, parts.settings):
        terminal.note(note)
    return not log.count


async def _turn_off(parts: "Parts", policy: "Policy", dry_run: bool, as_json: bool) -> None:
    from kb_sync.calibration import promotion

    if dry_run:
        fitted = (await parts.policy_views.summary(policy)).calibration_id
        return terminal.report({"policy": policy.name, "would_turn_off": fitted}, as_json)
    revision = await parts.database.write(promotion.turn_off, policy)
    terminal.report({"policy": policy.name, "calibrated": False, "revision": revision}, as_json)


async def _roll_back(parts: "Parts", policy: "Policy", dry_run: bool, as_json: bool) -> None:
    from kb_sync.calibration import promotion

    refitter = parts.refitter()
    before = await refitter.standing(policy)
    withdrawn = before.calibration.id if before.calibration else None
    if dry_run:
        return terminal.report({"policy": policy.name, "would_roll_back": withdrawn}, as_json)
    revision = await parts.database.write(promotion.roll_back, before)
    now = await refitter.standing(policy)
    in_force = now.calibration.id if now.calibration else None
    terminal.report(
        {"policy": policy.name, "rolled_back": withdrawn, "calibration_id": in_force, "revision": revision}, as_json
    )
    if not now.status and policy.thresholds_over(parts.settings.thresholds).block is not None:
        terminal.note("The block threshold now applies to the judge's own score, which is no probability. Check it.")


def _rival(done: "Calibrated") -> str:
    return f"calibration {done.replaces}" if done.replaces else "the judge alone"


def _print_tables(done: "Calibrated") -> None:
    source = "from {} cases and a sample of {benign} benign and {harmful} harmful posts".format(
        done.cases, **done.sample
    )
    if done.revision is None:
        terminal.say(f"A candidate for {done.policy}, {source}. It isn't stored.")
    else:
        terminal.say(f"Calibrated {done.policy} as {done.calibration_id} (revision {done.revision}), {source}.")

    held = done.held_out
    terminal.say(f"\nHeld out, on {held['n']} posts{'' if held['with_judge'] else ', by the cases alone'}")
    names = {"accuracy": "accuracy", "macro_f1": "macro-F1", "auroc": "AUROC", "calibration_error": "calibration error"}
    terminal.table(list(names.values()), [[_number(held[key]) for key in names]])

    terminal.say("\nAUROC of each kind of evidence")
    sample, judged = done.auroc_on_sample, done.auroc_on_judged
    terminal.table(
        ["evidence", "whole sample", f"the {done.judged} judged"],
        [[name, _number(sample.get(name)), _number(judged.get(name))] for name in sample | judged],
    )

    terminal.say(f"\nBy review threshold, where {done.block['prevalence']:.1%} of posts are harmful")
    keys = ("flagged", "recall", "precision", "precision_at_least")
    terminal.table(
        ["threshold", *(key.replace("_", " ") for key in keys)],
        [[row["threshold"], *(_number(row[key]) for key in keys)] for row in done.thresholds],
    )


def _print_changes(done: "Calibrated") -> None:
    from kb_sync.calibration.targets import USUAL_PRECISION

    verb = "would change" if done.revision is None else "changes"
    against = _rival(done)
    if done.changes:
        terminal.say(f"\nWhat {verb}, against {against}")
        rows = [
            [_CHANGES.get(each["name"]) or _flag(each["name"]), _value(each["before"]), _value(each["after"])]
            for each in done.changes
        ]
        terminal.table(["what", "before", "after"], rows)
    else:
        terminal.say(f"\nNo choice or threshold {verb}, against {against}.")

    changed = {each["name"] for each in done.changes}
    kept = {name: value for name, value in done.choices.items() if value and name not in changed}
    if kept.get("precision") == USUAL_PRECISION:
        del kept["precision"]
    if kept:
        flags = " ".join(f"{_flag(name)} {_value(value)}" for name, value in kept.items())
        terminal.say(f"\nKept from before: {flags}. To turn one off, give it 0.")


def _conclusions(done: "Calibrated") -> Iterator[str]:
    yield f"A post is labelled harmful from a score of {done.weights['threshold']:.3g}."
    if not done.held_out["with_judge"]:
        yield (
            "The judge wasn't measured, so it gets no weight, and its flags will add to the figures above. "
            "To measure it, calibrate with a higher --limit."
        )
    elif not done.weights["judge"]:
        yield "The judge adds nothing clear to the cases, so it gets no weight."
    elif not (done.weights["prior"] or done.weights["nearest"]):
        yield "The cases add nothing clear to the judge, so only a review of a similar post moves a score."
    if not done.budget or done.budget["keeps_flags"]:
        known = "a moderator's correction"
        if done.false_alarms:
            known += f", or a benign case that it wrongly flagged here ({done.false_alarms} in all)"
        yield f"The cases may clear the judge's flag only near {known}."
    if done.flags_stand_from is not None:
        yield f"Where the judge scores a post {done.flags_stand_from:g} or more, the cases can't clear it."
    if done.budget:
        yield from _budget(done.budget)


def _budget(budget: dict[str, Any]) -> Iterator[str]:
    yield (
        "For {reviews_per_day:,.0f} reviews a day, posts under that threshold are allowed, and audits are "
        "{audit_rate:.3%} of posts. Expect about {flags_per_day:,.0f} flags (at most {flags_per_day_at_most:,.0f}) and "
        "{audits_per_day:,.0f} audits a day.".format(**budget)
    )
    cost = "recall is {recall:.0%}, against {recall_unlimited:.0%} with no budget. The rest is allowed".format(**budget)
    if not budget["sample_too_small"]:
        yield f"On the sample, {cost}."
    else:
        needed = budget["benign_labels_needed"]
        lacks = f"it takes {needed:,} benign posts (see --limit)" if needed else "few harmful ones reach the threshold"
        yield f"The sample is too small to tell what so few reviews cost: {lacks}. As a rough guess, {cost}."
    if not budget["keeps_flags"]:
        sure = "but for those that it is sure of" if budget["keeps_sure_flags"] else "even those that it is sure of"
        yield (
            f"The judge flags more posts than the team can review, so the threshold decides those too, {sure}. "
            "A new kind of harm may then be allowed."
        )
    if not budget["fits"]:
        yield (
            "That is OVER the budget: about {unlike_per_day:,.0f} posts a day need a review at any threshold, such as "
            "the judge's flags on posts unlike the sample. A larger sample or a better judge would help.".format(
                **budget
            )
        )


def _block_advice(done: "Calibrated", policy: "Policy", own_file: str | None) -> str:
    """The setting `thresholds.block` would block under every policy, on the strength of this one's sample."""
    block = done.block
    wanted = f"a precision of {block['precision'] * 100:g}%"
    if block["threshold"] is None:
        if not block["possible"]:
            why = "no post of the sample could be blocked, as its rule forbids that or the judge gave no score"
        elif block["benign_labels_needed"]:
            why = f"showing {wanted} takes at least {block['benign_labels_needed']} benign examples (see --limit)"
        else:
            why = f"no threshold can be shown to reach {wanted}"
        return f"Leave thresholds.block unset for {policy.name}: {why}."

    found = f"For {wanted}, block from {block['threshold']:g} under {policy.name} alone."
    found += f" The recall is then {block['recall']:.0%}."
    key = f"\n    [thresholds]\n    block = {block['threshold']:g}"
    if own_file:
        return f"{found} Put this at the end of {own_file}, or add to the thresholds that it has:{key}"
    name = f"{policy.name}.toml"
    return (
        f"{found} For that, give the policy a file of its own:\n"
        f"    patmd policy show {policy.name} --version {policy.version} > {name}\n"
        f'  Then list "{name}" in the setting `policies` in place of "{policy.name}", and end the file with:{key}'
    )


def _shortcuts(done: "Calibrated") -> Iterator[str]:
    if done.screen:
        yield (
            "The screen allows posts under {below:.3f} with no model call: {spared:.1%} of the sample, with "
            "{lost:.1%} of its harmful posts. The bound on that loss is {most_lost:.1%}.".format(**done.screen)
        )
    if done.quick:
        yield (
            "The quick look allows posts under {below:.3g} with no analysis: {benign_settled:.1%} of the sample's "
            "benign posts, and {lost:.1%} of its harmful ones. The loss's bound is {most_lost:.1%}.".format(
                **done.quick
            )
        )
    if done.quick and done.screen:
        yield "Their joint loss is {joint_lost:.1%} of harmful posts, with a bound of {joint_lost_at_most:.1%}.".format(
            **done.quick
        )


def _notes(done: "Calibrated", policy: "Policy", settings: "Settings") -> Iterator[str]:
    """On the settings that outrank the calibration, or were chosen for other scores."""
    thresholds = policy.thresholds_over(settings.thresholds)
    if thresholds.review is not None:
        yield f"thresholds.review is set to {thresholds.review:g}, which outranks this calibration's threshold."
    if done.quick and settings.quick.below is not None:
        yield f"quick.below is set to {settings.quick.below:g}, which outranks this calibration's cut."
    if policy.thresholds.block is not None:
        yield f"{policy.name} blocks from {policy.thresholds.block:g}. Check that against this calibration's advice."
    elif thresholds.block is not None:
        yield (
            f"The setting thresholds.block is {thresholds.block:g}, and blocks under every policy that has no "
            "threshold of its own. This calibration says nothing of the others."
        )


def _file_of(policy: "Policy", choices: list[str]) -> str | None:
    """Of the names and paths that the operator gave, the last path that holds this policy."""
    from detector.policies import read_policy
    from detector.settings import is_toml_path

    files = [each for each in choices if is_toml_path(each)]
    return next((each for each in reversed(files) if read_policy(Path(each).expanduser()).name == policy.name), None)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _value(value: float | None) -> str:
    if isinstance(value, bool):
        return "yes"
    return "–" if value is None else f"{value:.10g}"


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"
