"""How many of an author's posts a person has removed."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache

import sqlalchemy as sa

from detector.messages import Verdict
from detector.policies import Policies
from detector.store import clauses, policy_versions
from detector.store.clauses import as_of, case, verdict

# It starts from the cases, as an author has few of those however much they post. Built once, as every batch runs it.
_REMOVED = sa.select(case.author, verdict.post_id, verdict.policy).where(
    case.author.in_(sa.bindparam("authors")),
    as_of(None),
    case.label == "harmful",
    case.review_id.is_not(None),
    verdict.post_id == case.post_id,
    verdict.ledger == sa.bindparam("ledger"),
    verdict.action == "block",
    verdict.decided_by == "moderator",
    ~verdict.shadow,
    clauses.is_latest(),
)


def of_authors(
    connection: sa.Connection, ledger: str, authors: Collection[str | None], coming: Sequence[Verdict] = ()
) -> dict[str | None, int]:
    """Their posts that stay removed, once the `coming` verdicts are stored. An author with none is left out."""
    named = [author for author in authors if author]
    rows = connection.execute(_REMOVED, {"authors": named, "ledger": ledger}) if named else ()
    removed: dict[tuple[str, str], str | None] = {(row.post_id, row.policy): row.author for row in rows}
    for each in coming:
        removed.pop((each.post_id, each.policy), None)
        if each.author and not each.shadow and (each.action, each.decided_by) == ("block", "moderator"):
            removed[each.post_id, each.policy] = each.author
    exempt = _exempt(connection) if removed else set()
    posts = defaultdict(set)
    for (post_id, policy), author in removed.items():
        if policy not in exempt:
            posts[author].add(post_id)
    return {author: len(theirs) for author, theirs in posts.items()}


def counted(connection: sa.Connection, ledger: str, verdicts: list[Verdict]) -> list[Verdict]:
    """With `author_removals` set."""
    counts = of_authors(connection, ledger, {each.author for each in verdicts}, verdicts)
    if not (counts or any(each.author_removals for each in verdicts)):
        return verdicts
    exempt = _exempt(connection)
    due = (0 if each.policy in exempt else counts.get(each.author, 0) for each in verdicts)
    return [each.model_copy(update={"author_removals": count}) for each, count in zip(verdicts, due, strict=True)]


def _exempt(connection: sa.Connection) -> set[str]:
    """By each policy's latest wording."""
    strikes = _built_in() | {policy.name: policy.strikes for policy, _ in policy_versions.history(connection)}
    return {name for name, counts in strikes.items() if not counts}


@cache
def _built_in() -> dict[str, bool]:
    known = Policies([])
    return {name: known.choose(name).strikes for name in known.names}
