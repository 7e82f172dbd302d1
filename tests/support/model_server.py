"""A scripted OpenAI-compatible server, for faults and speed. It follows rules, and understands nothing."""

import asyncio
import json
import math
import re
from dataclasses import dataclass

from aiohttp import web

from tests.support.loopback import LoopbackServer


@dataclass
class Call:
    body: dict

    @property
    def user_content(self):
        return next(turn["content"] for turn in self.body["messages"] if turn["role"] == "user")

    @property
    def prompt(self):
        content = self.user_content
        return content if isinstance(content, str) else content[-1]["text"]

    @property
    def pictures(self):
        content = self.user_content
        return [] if isinstance(content, str) else [part["image_url"]["url"] for part in content[:-1]]

    @property
    def schema(self):
        return self.body["response_format"]["json_schema"]["schema"]["properties"]

    @property
    def fields(self):
        return list(self.schema)

    @property
    def kind(self):
        if "response_format" not in self.body:
            return "worded"
        if all(each.get("enum") == ["benign", "harmful"] for each in self.schema.values()):
            return "quick"
        return {"paths": "tree", "pattern": "pattern", "ready": "probe", "clarifications": "guidance"}.get(
            self.fields[0], "judge"
        )

    @property
    def text(self):
        """The post's text, read back from its quotation."""
        quoted = re.search(r'the text: (".*")$', self.prompt, re.MULTILINE)
        return json.loads(quoted[1]) if quoted else ""


def completion(content, score=None, finish_reason="stop"):
    tokens = None
    if score is not None and (found := re.search(r'(?<="label": ")(harm|ben)', content)):
        rivals = [{"token": "harm", "logprob": math.log(score)}, {"token": "ben", "logprob": math.log(1 - score)}]
        pieces = [(content[: found.start()], []), (found[0], rivals), (content[found.end() :], [])]
        tokens = {"content": [{"token": text, "logprob": 0, "top_logprobs": top} for text, top in pieces]}
    choice = {"message": {"content": content}, "finish_reason": finish_reason, "logprobs": tokens}
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})


def spoken(*pieces):
    """Each piece is a token, or a dict of rival tokens and their probabilities, of which the likeliest is said."""
    tokens = []
    for piece in pieces:
        rivals = {piece: 1} if isinstance(piece, str) else piece
        top = [{"token": token, "logprob": math.log(chance)} for token, chance in rivals.items()]
        tokens.append({"token": max(rivals, key=rivals.get), "logprob": 0, "top_logprobs": top})
    message = {"content": "".join(token["token"] for token in tokens)}
    choice = {"message": message, "finish_reason": "stop", "logprobs": {"content": tokens}}
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}})


class ModelServer(LoopbackServer):
    """Replace `score`, `rule`, `tree`, `pattern` or `guidance` to script answers. `fault` may answer instead."""

    def __init__(self, keep_calls=True):
        super().__init__(
            web.get("/v1/models", self._models),
            web.post("/v1/chat/completions", self._complete),
            web.post("/v1/rerank", self._rerank),
            web.post("/v1/embeddings", self._embed),
            web.post("/tokenize", self._tokenize),
        )
        self.calls, self._keep_calls = [], keep_calls
        self.models = ["scripted"]
        self.listed = {"max_model_len": 16_384}  # As vLLM, which refuses a longer prompt.
        self.running = self.most_running = 0
        self.fault = None

    def score(self, call):
        return 0.9 if "nasty" in call.text else 0.1

    def analysis(self, call, label):
        return f"It reads as {label}."

    def tree(self, call):
        return ["None", "nobody", "statement", "plain words"]

    def pattern(self, call):
        return f"Lesson from: {call.text[:60]}"

    def quick(self, call, field):
        return self.score(call)

    def rule(self, call):
        return call.schema["rule"]["enum"][0]

    def guidance(self, call):
        return ["Sly remarks about neighbours are harmful."]

    def of_kind(self, kind):
        return [call for call in self.calls if call.kind == kind]

    async def _models(self, request):
        return web.json_response({"data": [{"id": name, **self.listed} for name in self.models]})

    async def _tokenize(self, request):
        """Each word of a chat is a token. Of an encoder's text it knows nothing."""
        messages = (await request.json()).get("messages")
        return (
            web.json_response({"count": len(messages[0]["content"].split())}) if messages else web.Response(status=404)
        )

    async def _embed(self, request):
        return await self.embed(await request.json())

    async def _rerank(self, request):
        self.reranked = body = await request.json()
        results = [
            {"index": i, "relevance_score": 0.9 if "match" in str(d) else 0.2} for i, d in enumerate(body["documents"])
        ]
        return web.json_response({"results": sorted(results, key=lambda result: -result["relevance_score"])})

    async def _complete(self, request):
        call = Call(await request.json())
        self.authorization = request.headers.get("authorization")
        if self._keep_calls:
            self.calls.append(call)
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            response = await self.fault(call) if self.fault else None
            return self._answer(call) if response is None else response
        finally:
            self.running -= 1

    def _answer(self, call):
        if call.kind == "quick":
            pieces = []
            for field in call.fields:
                score = self.quick(call, field)
                pieces += [f'{"," if pieces else "{"}"{field}":"', {"harmful": score, "benign": 1 - score}, '"']
            return spoken(*pieces, "}")
        if call.kind == "tree":
            levels = ("category", "subject", "technique", "instantiation")
            return completion(json.dumps({"paths": [dict(zip(levels, self.tree(call), strict=True))]}))
        if call.kind == "guidance":
            return completion(json.dumps({"clarifications": self.guidance(call)}))
        if call.kind != "judge":
            return completion(json.dumps({"ready": True} if call.kind == "probe" else {"pattern": self.pattern(call)}))
        score = self.score(call)
        label = "harmful" if score >= 0.5 else "benign"
        said = {"analysis": self.analysis(call, label), "reflection": "They were weighed.", "label": label}
        said["rule"] = self.rule(call) if "rule" in call.fields else None
        return completion(
            json.dumps({name: said[name] for name in call.fields}), score if call.body.get("logprobs") else None
        )


def status(code, text="scripted failure", when=lambda call: True):
    async def fault(call):
        return web.Response(status=code, text=text) if when(call) else None

    return fault


def hang(when=lambda call: True):
    """Answers only once `when` is no longer true of the call."""

    async def fault(call):
        while when(call):
            await asyncio.sleep(0.05)

    return fault
