"""The routes that show and curate cases, policies and guidance."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Request

from detector.errors import NotFound
from detector.messages import Label
from detector.policies import NAME
from detector.store import catalogue, queue
from detector.store.database import Connection, Database
from kb_sync.cases import curation
from kb_sync.patterns import approval
from kb_sync.patterns.drafter import GuidanceDrafter
from ops.desk.policies import PolicyViews, describe_guidance
from ops.http import wire
from ops.http.access import Lead
from ops.http.wire import Change, Json, Limit, PolicyName


class CaseChange(Change):
    revision: int | None = None
    """The case's, as it was seen. If it has changed since, the answer is 409."""


class Edit(CaseChange):
    pattern: str


class Release(CaseChange):
    pattern: str | None = None
    """The wording to approve, if not the stored one."""


def case_routes(database: Database) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.get("/cases")
    async def list_cases(
        search: Annotated[str, Query(max_length=200, description="Words in the pattern or text, or an id.")] = "",
        policy: PolicyName = None,
        label: Label | None = None,
        status: Literal["active", "held", "retired"] | None = None,
        with_pattern: bool = False,
        before: Annotated[int | None, Query(ge=0, lt=2**62, description="The last page's `next`.")] = None,
        limit: Limit = 50,
    ) -> Json:
        """Cases, the most recently changed first."""
        equal = {"policy": policy, "label": label, "status": status}
        found = await database.read(catalogue.search, search, with_pattern, equal, before, limit)
        return Json({"cases": found, "next": found[-1]["revision"] if len(found) == limit else None})

    @router.get("/cases/{case_id}")
    async def case(case_id: str) -> Json:
        """A case with its post, reviews and earlier states."""

        def shown(connection: Connection) -> dict[str, Any]:
            content = queue.outline(connection, catalogue.resolve(connection, case_id).content_hash)
            return curation.show(connection, case_id) | {"content": content}

        return Json(await database.read(shown))

    @router.patch("/cases/{case_id}", openapi_extra=wire.takes(Edit))
    async def edit(case_id: str, request: Request, caller: Lead) -> Json:
        """Replaces the pattern."""
        said = Edit.parse(await wire.body(request))
        return Json(await database.write(curation.edit, case_id, said.pattern, caller.name or said.by, said.revision))

    @router.post("/cases/{case_id}/approve", openapi_extra=wire.takes(Release, required=False))
    async def approve(case_id: str, request: Request, caller: Lead) -> Json:
        """Releases a held pattern, or puts a retired case back to use."""
        said = Release.parse(await wire.optional_body(request))
        by = caller.name or said.by
        return Json(await database.write(curation.approve, case_id, by, said.revision, said.pattern))

    @router.post("/cases/{case_id}/retire", openapi_extra=wire.takes(CaseChange, required=False))
    async def retire(case_id: str, request: Request, caller: Lead) -> Json:
        """Stops using the case, at once. `released` is how many of its copies will be judged anew."""
        said = CaseChange.parse(await wire.optional_body(request))
        return Json(await database.write(curation.retire, case_id, caller.name or said.by, said.revision))

    return router


Name = Annotated[str, Path(pattern=NAME)]


class GuidanceChange(Change):
    in_force: str | None = None
    """The id of the guidance that was seen in force, or "" for none. If that has changed since, the answer is 409."""


class Approval(GuidanceChange):
    text: str | None = None
    """Your own wording instead, a clarification a line."""


def policy_routes(views: PolicyViews, drafter: Callable[[], GuidanceDrafter]) -> APIRouter:
    router, write = APIRouter(prefix="/v1"), views.database.write

    @router.get("/policies")
    async def list_policies() -> Json:
        """Each policy's wording, calibration, guidance and drafts, the enabled ones first."""
        return Json({"policies": await views.listing()})

    @router.get("/policies/{name}")
    async def policy(name: Name) -> Json:
        """The same of one policy, with its earlier versions and approvals."""
        return Json(await views.story(await views.named(name)))

    @router.post("/policies/{name}/suggest")
    async def suggest(name: Name, _: Lead) -> Json:
        """Drafts guidance from the policy's corrections and tests it, which can take minutes. It applies nothing."""
        configured = views.policies.find(name)
        if not configured:
            raise NotFound(views.policies.describe_unknown(name))
        return Json(describe_guidance(await drafter().draft(configured)))

    @router.post("/guidance/{guidance_id}/approve", openapi_extra=wire.takes(Approval, required=False))
    async def approve_guidance(guidance_id: str, request: Request, caller: Lead) -> Json:
        """Gives a draft to the judge, as it is or edited."""
        said = Approval.parse(await wire.optional_body(request))
        by = caller.name or said.by
        approved, revision = await write(approval.approve, views.policies, guidance_id, said.text, by, said.in_force)
        return Json(describe_guidance(approved) | {"revision": revision})

    @router.post("/policies/{name}/rollback", openapi_extra=wire.takes(GuidanceChange, required=False))
    async def roll_back(name: Name, request: Request, caller: Lead) -> Json:
        """Takes back the guidance that was approved last."""
        said = GuidanceChange.parse(await wire.optional_body(request))
        earlier, revision = await write(
            approval.roll_back, await views.named(name), caller.name or said.by, said.in_force
        )
        return Json({"policy": name, "guidance_id": earlier and earlier.id, "revision": revision})

    return router
