"""A post's verdicts under all its policies: their numbers, and the one action that stands on the post."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

from detector.messages import BY_STRICTNESS, Action, Verdict


class Earlier(NamedTuple):
    """A post's last verdict under one policy."""

    post_id: str
    policy: str
    seq: int
    action: Action
    decided_by: str
    content_hash: str
    shadow: bool
    holds: str
    """Their codes, with spaces between."""

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        codes = " ".join(hold.code for hold in verdict.holds)
        return cls._make(codes if name == "holds" else getattr(verdict, name) for name in cls._fields)


def marked(verdicts: Iterable[Verdict], shadow: Collection[str]) -> list[Verdict]:
    return [each.model_copy(update={"shadow": each.policy in shadow}) for each in verdicts]


def numbered(
    verdicts: Sequence[Verdict], earlier: Iterable[Earlier], floor: int, shadow: Collection[str] | None
) -> list[Verdict]:
    """With `seq`, `shadow` and `post_action` set. Those that come together all count for each one's `post_action`.

    No number up to `floor` is given. With no `shadow` known, each policy stays as its last verdict on the post was.
    """
    latest: dict[str, dict[str, Earlier]] = defaultdict(dict)
    for old in earlier:
        latest[old.post_id][old.policy] = old
    done = []
    for verdict in verdicts:
        own = latest[verdict.post_id]
        was_shadow = verdict.policy in own and own[verdict.policy].shadow
        seq = max([floor, *(each.seq for each in own.values())]) + 1
        is_shadow = was_shadow if shadow is None else verdict.policy in shadow
        done.append(verdict.model_copy(update={"seq": seq, "shadow": is_shadow}))
        own[verdict.policy] = Earlier.of(done[-1])
    return [each.model_copy(update={"post_action": strictest(latest[each.post_id].values(), shadow)}) for each in done]


def strictest(latest: Collection[Earlier], shadow: Collection[str] | None) -> Action | None:
    """None if the post has only shadow verdicts."""
    current_edit = max(latest, key=lambda each: each.seq).content_hash

    def stands(each: Earlier) -> bool:
        if each.shadow:  # Once its policy is live, what a person removed meanwhile must stay removed.
            is_live_now = shadow is not None and each.policy not in shadow
            return is_live_now and (each.action, each.decided_by) == ("block", "moderator")
        # No one can decide under a policy that doesn't exist, so only an edit that doesn't ask for it ends that hold.
        return each.content_hash == current_edit or "unknown_policy" not in each.holds.split()

    return max((each.action for each in latest if stands(each)), key=BY_STRICTNESS.index, default=None)
