"""`patmd policy list`, `show`, `suggest`, `approve` and `rollback`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ops.cli import shell, terminal

if TYPE_CHECKING:
    from ops.wiring import Parts

app = typer.Typer(help="Look at policies, and draft, approve and roll back their guidance.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="A policy's name or .toml file.")]


@shell.with_store(app, "list")
async def list_policies(parts: "Parts", as_json: shell.Json = False) -> None:
    """List the enabled, built-in and stored policies."""
    found = [each.model_dump() for each in await parts.policy_views.listing()]
    if as_json:
        return terminal.emit(*found)
    rows = []
    for each in found:
        state = ["yes" if each["enabled"] else "", len(each["rules"]), each["calibration_id"]]
        rows.append([each["name"], each["version"], *state, (each["guidance"] or {}).get("id"), len(each["drafts"])])
    terminal.table(["policy", "version", "enabled", "rules", "calibration", "guidance", "drafts"], rows)


@shell.with_store(app)
async def show(
    parts: "Parts",
    name: Name,
    version: Annotated[str | None, typer.Option(help="Print only that version's wording, as a policy file.")] = None,
    as_json: shell.Json = False,
) -> None:
    """Show a policy's wording, guidance, drafts and history."""
    import tomli_w

    policy = await parts.policy_views.find(name, version)
    story = (await parts.policy_views.story(policy)).model_dump()
    if as_json:
        return terminal.emit(story)
    terminal.say(tomli_w.dumps(policy.model_dump(exclude_defaults=True)).rstrip())
    if version:
        return None
    stale = ", which was fitted under other guidance" if story["calibrated_before_guidance"] else ""
    terminal.say(f"\nCalibration: {story['calibration_id'] or 'none'}{stale}")
    if story["guidance"]:
        terminal.say("\nGuidance {id}, in force:\n{text}".format(**story["guidance"]))
    for draft in story["drafts"][-3:]:
        terminal.say()
        _print_draft(draft)
    events = [(each["first_seen"], f"version {each['version']} first used") for each in story["versions"]]
    for each in story["history"]:
        what = f"guidance {each['guidance_id']} approved" if each["guidance_id"] else "guidance rolled back"
        what += f" by {each['changed_by']}" if each["changed_by"] else ""
        events.append(
            (each["changed_at"], f"{what} for version {each['policy_version']} (revision {each['revision']})")
        )
    terminal.say()
    terminal.table(["time", "history"], sorted(events))


@shell.with_store(app)
async def suggest(parts: "Parts", policy: shell.Policy = None, as_json: shell.Json = False) -> None:
    """Draft guidance from a policy's corrections, and test it on the newest decisions. Applies nothing."""
    from ops.desk.policies import describe_guidance

    draft = describe_guidance(await parts.drafter().draft(parts.policies.one(policy))).model_dump()
    terminal.emit(draft) if as_json else _print_draft(draft)


@shell.with_store(app)
async def approve(
    parts: "Parts",
    guidance_id: Annotated[str, typer.Argument(metavar="ID", help="A draft's id.")],
    text: Annotated[str | None, typer.Option(help="Your own wording instead, a clarification a line.")] = None,
    file: Annotated[Path | None, typer.Option(help="The same, from a file.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Approve it even if it tests clearly worse.")] = False,
    by: shell.By = None,
    as_json: shell.Json = False,
) -> None:
    """Give a draft of guidance to the judge, as it is or edited. A calibration is refitted, and goes live with it."""
    from detector import bytetext
    from detector.errors import BadInput, Conflict
    from kb_sync.patterns import approval
    from ops.desk.policies import describe_approval

    if file and text is not None:
        raise typer.BadParameter("give --text or --file, not both")
    edited = bytetext.decode(file.read_bytes()) if file else text
    try:
        approved = await approval.approve(parts.refitter(), parts.policies, guidance_id, edited, by, force=force)
    except Conflict as error:
        raise BadInput(f"{error}. To approve it anyway, add --force" if error.code == "worse" else str(error)) from None
    if as_json:
        return terminal.emit(describe_approval(approved).model_dump())
    given = approved.guidance
    terminal.say(f"Guidance {given.id} is in force for {given.policy} (revision {approved.revision}).")
    if approved.refit:
        terminal.say(f"So is calibration {approved.refit.calibration_id}, as {approved.refit.reason}.")
    if approved.lapses:
        terminal.say("The calibration has lapsed, as too few labels are stored: run `patmd calibrate FILE`.")


@shell.with_store(app)
async def rollback(
    parts: "Parts",
    name: Name,
    by: shell.By = None,
    as_json: shell.Json = False,
) -> None:
    """Take back the guidance that was approved last. The one before it, if any, returns with its calibration."""
    from kb_sync.patterns import approval

    policy = await parts.policy_views.find(name)
    earlier, revision = await parts.database.write(approval.roll_back, policy, by)
    terminal.report({"policy": policy.name, "guidance_id": earlier and earlier.id, "revision": revision}, as_json)


def _print_draft(draft: dict[str, Any]) -> None:
    terminal.say("Draft {id} for {policy}, by {written_by}:\n{text}\n".format(**draft))
    terminal.say(
        "On the {tested} newest decisions, which the teacher didn't see, patmd gets {right_before} right. With the "
        "draft it fixes {fixed} and breaks {broken}, of which {newly_missed} are new misses.".format(**draft)
    )
    if draft.get("calibrated"):
        terminal.say("That is with the calibration that would follow it, against the one in force.")
    terminal.say(
        "Moving the judge's threshold to {threshold:g}, with no guidance, would fix {fixed} and break {broken}.".format(
            **draft["threshold_alone"]
        )
    )
    if draft["recommended"]:
        terminal.say("Recommended. To use it: patmd policy approve {id}".format(**draft))
    else:
        terminal.say("Not recommended: {doubt}.".format(**draft))
