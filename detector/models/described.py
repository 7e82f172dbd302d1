"""Pictures for a model that reads only text: the words in each, and what a small vision model says that it shows."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from cachetools import TTLCache

from detector import prompts
from detector.concurrency import SharedWork, together
from detector.content import Picture, digest
from detector.letters import normalised
from detector.models.protocol import Answer, InvalidOutput, ModelBackend, Question

DESCRIBER = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
_DESCRIPTION_TOKENS = 40


@dataclass(frozen=True)
class _Described:
    description: str
    lettering: str


@dataclass(frozen=True)
class WithDescriptions:
    """A model that sees pictures itself is given them as they are."""

    model: ModelBackend
    describer: ModelBackend
    read_lettering: Callable[[Sequence[Picture]], Awaitable[str]]
    _descriptions: SharedWork[str] = field(default_factory=lambda: SharedWork(TTLCache(2_000, ttl=3600)), init=False)

    async def name(self) -> str:
        return await self.model.name()

    async def sees_pictures(self) -> bool:
        return True

    async def ask(self, question: Question) -> Answer:
        if not question.pictures or await self.model.sees_pictures():
            return await self.model.ask(question)
        front, rest = question.prompt[: question.recurring], question.prompt[question.recurring :]
        pictures = await together(self._described(picture, question.caption) for picture in question.pictures)
        in_words = prompts.render("described", pictures=pictures)
        return await self.model.ask(replace(question, pictures=(), prompt=f"{front}{in_words}\n{rest}"))

    async def load(self) -> None:
        await self.model.load()
        if not await self.model.sees_pictures():
            await self.describer.load()

    async def reach(self) -> None:
        await self.model.reach()

    async def check(self) -> None:
        await self.model.check()

    async def aclose(self) -> None:
        pass  # Both models are their maker's to close.

    async def _described(self, picture: Picture, caption: str) -> _Described:
        """A line that the post's text has too isn't paid for twice."""
        description = await self._descriptions.run(digest(picture.data), lambda: self._describe(picture))
        known = normalised(caption)
        lines = [line for line in (await self.read_lettering([picture])).splitlines() if normalised(line) not in known]
        return _Described(description, "\n".join(lines))

    async def _describe(self, picture: Picture) -> str:
        question = Question((picture,), prompts.render("describe"), None, None, _DESCRIPTION_TOKENS)
        description = str((await self.describer.ask(question)).fields["text"]).strip()
        if not description:  # The post would be judged as if its picture showed nothing.
            raise InvalidOutput("the picture got no description")
        return description
