"""What counts as harmful. A policy is one TOML file."""

import difflib
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError, model_validator

from detector import jsontext
from detector.content import digest
from detector.errors import BadInput, UsageError, describe_invalid
from detector.settings import Names, Section, ThresholdSettings, is_toml_path, read_toml

NAME = r"^[a-z0-9][a-z0-9_.-]{0,63}$"
USUAL_SEVERITY = 2
_BUILT_IN = Path(__file__).parent


class Rule(Section):
    id: str = Field(pattern=NAME)
    text: str = Field(pattern=r"\S")
    exceptions: list[str] = []
    severity: int = Field(default=USUAL_SEVERITY, ge=1, le=3)
    may_block: bool = True


class Policy(Section):
    name: str = Field(pattern=NAME)
    version: str = Field(min_length=1, max_length=64)
    definition: str = Field(min_length=1)
    thresholds: ThresholdSettings = ThresholdSettings()
    review_disagreements: bool = False
    strikes: bool = True
    categories: Names = []
    rules: list[Rule] = Field(default=[], max_length=50)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        ids = [rule.id for rule in self.rules]
        if repeated := [each for each in ids if ids.count(each) > 1]:
            raise ValueError(f"two rules have the id {repeated[0]!r}")
        review, block = self.thresholds.review, self.thresholds.block
        if review is not None and block is not None and block < review:
            raise ValueError("thresholds.block is lower than thresholds.review")
        return self

    def __hash__(self) -> int:
        return hash((self.name, self.version))

    @cached_property
    def wording(self) -> str:
        """A digest of all that the judge reads of it."""
        rules = [[rule.id, rule.text, rule.exceptions] for rule in self.rules]
        return digest(self.definition, jsontext.dumps(rules))

    def has_rule(self, spelling: str) -> bool:
        return any(rule.id == _as_id(spelling) for rule in self.rules)

    def require_rule(self, spelling: str) -> str:
        """The id of the rule that a person named. Raises BadInput."""
        if self.has_rule(spelling):
            return _as_id(spelling)
        known = f"use one of {', '.join(rule.id for rule in self.rules)}" if self.rules else "it has no rules"
        raise BadInput(f"the policy {self.name} has no rule {spelling[:100]!r}: {known}")

    def rule(self, rule_id: str | None) -> Rule | None:
        """The rule with that id. Under a policy with one rule, it is always that one."""
        return next((rule for rule in self.rules if rule.id == rule_id or len(self.rules) == 1), None)

    def may_block(self, rule_id: str | None) -> bool:
        """Whether a score may block under that rule. If the rule isn't known, every rule must permit it."""
        rule = self.rule(rule_id)
        return rule.may_block if rule else all(each.may_block for each in self.rules)

    def thresholds_over(self, general: ThresholdSettings) -> ThresholdSettings:
        return general.model_copy(update=self.thresholds.model_dump(exclude_none=True))


def read_policy(path: Path) -> Policy:
    try:
        return Policy.model_validate({"name": path.stem.lower(), **read_toml(path)})
    except ValidationError as error:
        raise UsageError(f"the policy file {path} is wrong: {describe_invalid(error)}") from None
    except ValueError as error:
        raise UsageError(f"can't read the policy file {path}: {error}") from None


def _as_id(spelling: str) -> str:
    return "-".join(spelling.lower().split())


class Policies:
    """The enabled policies, and the built-in ones, which a post or review may ask for by name."""

    def __init__(self, enabled: Sequence[str], shadow: Sequence[str] = ()) -> None:
        """Each is a built-in policy's name or a file's path. Those of `shadow` are enabled too, but act on nothing."""
        self._known = {policy.name: policy for policy in map(read_policy, sorted(_BUILT_IN.glob("*.toml")))}
        own: dict[str, Policy] = {}
        names = []
        for choice in (*enabled, *shadow):
            policy = self.choose(choice)
            if is_toml_path(choice) and own.setdefault(policy.name, policy) != policy:
                raise UsageError(f"two policy files are named {policy.name!r}: give {choice} another `name`")
            names.append(policy.name)
        self.enabled = [self._known[name] for name in dict.fromkeys(names)]
        self.shadow = frozenset(names[len(enabled) :])

    @property
    def only(self) -> Policy | None:
        """The one live policy or, with none, the one in the shadow. None if there are several."""
        [first, *others] = [each for each in self.enabled if each.name not in self.shadow] or self.enabled
        return None if others else first

    def choose(self, choice: str) -> Policy:
        """The policy that an operator named, by name or file. Never give it a string from a post."""
        if is_toml_path(choice):
            policy = read_policy(Path(choice).expanduser())
            self._known[policy.name] = policy
            return policy
        if found := self.find(choice):
            return found
        raise UsageError(self.describe_unknown(choice))

    def one(self, choice: str | None) -> Policy:
        """The policy that an operator named, or else the only one that is enabled."""
        if choice:
            return self.choose(choice)
        if not self.only:
            raise UsageError(f"several policies are enabled: add --policy {' or '.join(p.name for p in self.enabled)}")
        return self.only

    @property
    def names(self) -> list[str]:
        return list(self._known)

    def find(self, name: str) -> Policy | None:
        return self._known.get(name.strip().lower())

    def names_for(self, asked: Sequence[str]) -> list[str]:
        """The policies for a post that asks for these. Up to ten unknown names are kept, each to get an error."""
        names = dict.fromkeys(name.strip().lower()[:100] for name in asked)
        known = [name for name in names if name in self._known]
        unknown = [name for name in names if name not in self._known][:10]
        if known and self.shadow.issuperset(known) and not unknown:  # No post may choose to be judged by nothing live.
            return list(dict.fromkeys([*known, *(policy.name for policy in self.enabled)]))
        return known + unknown or [policy.name for policy in self.enabled]

    def categories(self, names: Sequence[str], usual: Sequence[str]) -> list[str]:
        """The top level of one harm tree that serves all those policies."""
        known = filter(None, map(self.find, names))
        listed = [[*policy.categories, "None"] if policy.categories else usual for policy in known]
        return list(dict.fromkeys(chain(*listed))) or list(usual)

    def describe_unknown(self, name: str) -> str:
        near = difflib.get_close_matches(name[:100].lower(), self._known, n=1)
        return (
            f"unknown policy {name[:100]!r}{f' (did you mean {near[0]!r}?)' if near else ''}: "
            f"use one of {', '.join(self._known)}, or add your own .toml file to the setting `policies`"
        )
