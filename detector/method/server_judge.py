"""The judge for live posts on a model server: what recurs comes first, and the answer is short."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from detector import prompts
from detector.content import Content
from detector.messages import LABELS
from detector.method.judge import GuidedPolicy, Judged, ModelJudge
from detector.models.protocol import LABEL, Question, choice, record, token_limit, words


@dataclass(frozen=True)
class ServerJudge(ModelJudge):
    """With patterns to weigh it reasons first, as in the paper.

    With none it gets the quick look's very prompt, and the schema has it go on from the label. A server has then read
    the post already, and a small model flags far more benign posts if it is told that an analysis is to follow.
    """

    @property
    def analysis_chars(self) -> int:
        return self.settings.answer_chars // 2

    def question(self, part: Content, guided: GuidedPolicy) -> Question:
        policy, sentence = guided.policy, self.analysis_chars
        fields = {"label": choice(LABELS), "analysis": words(sentence, shortest=20)}
        if guided.patterns:
            fields = {"analysis": fields["analysis"], "reflection": words(sentence), "label": fields["label"]}
        if len(policy.rules) > 1:
            fields["rule"] = choice([each.id for each in policy.rules])
        if guided.patterns:
            front = prompts.render("live", policy=policy, clarifications=guided.clarifications, fields=fields)
        else:
            front = prompts.render("quick", fields={"label": guided})
        reminders = prompts.render(
            "reminders", misses=guided.reminders("miss"), false_alarms=guided.reminders("false_alarm")
        )
        prompt, recurring = prompts.around_post(front, part, reminders)
        room = token_limit(sentence * (2 if guided.patterns else 1))
        return Question(part.all_pictures, prompt, record(**fields), Judged, room, (LABEL,), recurring)

    def tree_question(self, part: Content, categories: Sequence[str]) -> Question:
        front = prompts.render("tree", post=None, categories=categories, max_paths=self.settings.max_paths)
        prompt, recurring = prompts.around_post(front, part)
        return replace(super().tree_question(part, categories), prompt=prompt, recurring=recurring)
