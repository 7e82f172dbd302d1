"""The routes that show and curate cases, policies and guidance."""

# ruff: noqa: B008 (a body that may be left out has a default, which is frozen)

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Path, Query

from detector.errors import NotFound
from detector.messages import Label, Message
from detector.policies import NAME
from detector.store import case_lists, cases
from detector.store.case_lists import CaseFilter, CaseSummary, ShownStatus
from detector.store.database import Connection, Database
from kb_sync.cases import curation
from kb_sync.cases.curation import CaseStory, RetiredCase
from kb_sync.patterns import approval
from kb_sync.patterns.drafter import GuidanceDrafter
from ops.desk.policies import (
    ApprovedGuidance,
    PolicyStory,
    PolicySummary,
    PolicyViews,
    ShownGuidance,
    describe_approval,
    describe_guidance,
)
from ops.desk.stories import ShownContent, shown_content
from ops.http import wire
from ops.http.access import Lead
from ops.http.wire import Body, Change, Limit, PolicyName, fails

Name = Annotated[str, Path(pattern=NAME)]
_CHANGE_FAILS = fails(403, 404, 409)


class CaseChange(Change):
    revision: int | None = None
    """The case's, as it was seen. If it has changed since, the answer is 409."""


class Edit(CaseChange):
    pattern: str


class Release(CaseChange):
    pattern: str | None = None
    """The wording to approve, if not the stored one."""


class GuidanceChange(Change):
    in_force: str | None = None
    """The id of the guidance that was seen in force, or "" for none. If that has changed since, the answer is 409."""


class Approval(GuidanceChange):
    text: str | None = None
    """Your own wording instead, a clarification a line."""
    force: bool = False
    """Without it, guidance that tests clearly worse with its calibration gets a 409 with the code `worse`."""


class CasePage(Message):
    cases: list[CaseSummary]
    next: int | None


class ShownCase(CaseStory):
    content: ShownContent


class PolicyList(Message):
    policies: list[PolicySummary]


class RolledBack(Message):
    policy: str
    guidance_id: str | None
    """The one that is in force again."""
    revision: int


def case_routes(database: Database) -> APIRouter:
    router = wire.router()

    @router.get("/cases")
    async def list_cases(
        search: Annotated[str, Query(max_length=200, description="Words in the pattern or text, or an id.")] = "",
        policy: PolicyName = None,
        label: Label | None = None,
        status: ShownStatus | None = None,
        with_pattern: bool = False,
        before: Annotated[int | None, Query(ge=0, lt=2**62, description="The last page's `next`.")] = None,
        limit: Limit = 50,
    ) -> CasePage:
        """Cases, the most recently changed first."""
        wanted = CaseFilter(policy, label, status, with_pattern)
        found = await database.read(case_lists.search, wanted, search, before, limit)
        return CasePage(cases=found, next=found[-1].revision if len(found) == limit else None)

    @router.get("/cases/{case_id}", responses=fails(404))
    async def case(case_id: str) -> ShownCase:
        """A case with its post, reviews and earlier states."""

        def shown(connection: Connection) -> ShownCase:
            content = shown_content(connection, cases.resolve(connection, case_id).content_hash)
            return ShownCase(**dict(curation.show(connection, case_id)), content=content)

        return await database.read(shown)

    @router.patch("/cases/{case_id}", responses=_CHANGE_FAILS)
    async def edit(case_id: str, caller: Lead, said: Body[Edit]) -> CaseSummary:
        """Replaces the pattern."""
        return await database.write(curation.edit, case_id, said.pattern, caller.name_on(said), said.revision)

    @router.post("/cases/{case_id}/approve", responses=_CHANGE_FAILS)
    async def approve(case_id: str, caller: Lead, said: Body[Release] = Release()) -> CaseSummary:
        """Releases a held pattern, or puts a retired case back to use."""
        return await database.write(curation.approve, case_id, caller.name_on(said), said.revision, said.pattern)

    @router.post("/cases/{case_id}/retire", responses=_CHANGE_FAILS)
    async def retire(case_id: str, caller: Lead, said: Body[CaseChange] = CaseChange()) -> RetiredCase:
        """Stops using the case, at once. `released` is how many of its copies will be judged anew."""
        return await database.write(curation.retire, case_id, caller.name_on(said), said.revision)

    return router


def policy_routes(views: PolicyViews, drafter: Callable[[], GuidanceDrafter]) -> APIRouter:
    router, write = wire.router(), views.database.write

    @router.get("/policies")
    async def list_policies() -> PolicyList:
        """Each policy's wording, calibration, guidance and drafts, the enabled ones first."""
        return PolicyList(policies=await views.listing())

    @router.get("/policies/{name}", responses=fails(404))
    async def policy(name: Name) -> PolicyStory:
        """The same of one policy, with its earlier versions and approvals."""
        return await views.story(await views.named(name))

    @router.post("/policies/{name}/suggest", responses=fails(403, 404))
    async def suggest(name: Name, _: Lead) -> ShownGuidance:
        """Drafts guidance from the policy's corrections and tests it, which can take minutes. It applies nothing."""
        configured = views.policies.find(name)
        if not configured:
            raise NotFound(views.policies.describe_unknown(name))
        return describe_guidance(await drafter().draft(configured))

    @router.post("/guidance/{guidance_id}/approve", responses=_CHANGE_FAILS)
    async def approve_guidance(guidance_id: str, caller: Lead, said: Body[Approval] = Approval()) -> ApprovedGuidance:
        """Gives a draft to the judge, as it is or edited. A calibration is refitted first, which can take minutes."""
        by, refitter = caller.name_on(said), drafter().refitter
        asked = (guidance_id, said.text, by, said.in_force, said.force)
        return describe_approval(await approval.approve(refitter, views.policies, *asked))

    @router.post("/policies/{name}/rollback", responses=_CHANGE_FAILS)
    async def roll_back(name: Name, caller: Lead, said: Body[GuidanceChange] = GuidanceChange()) -> RolledBack:
        """Takes back the guidance that was approved last."""
        policy = await views.named(name)
        earlier, revision = await write(approval.roll_back, policy, caller.name_on(said), said.in_force)
        return RolledBack(policy=name, guidance_id=earlier.id if earlier else None, revision=revision)

    return router
