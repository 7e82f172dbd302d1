"""What the soak sends."""

import random
from dataclasses import dataclass

from tests.support.examples import picture

UNREADABLE = "data:image/png;base64,AAAA"


@dataclass(frozen=True)
class Traffic:
    posts: list[dict]
    reviews: dict[int, list[dict]]
    """By how many posts are sent before them. One in five overtakes its post."""

    @classmethod
    def draw(cls, seed, posts, reviews):
        draw, sent, due = random.Random(seed), [], {}
        images = [picture(colour).data_uri for colour in ("red", "green", "blue")]
        for number in range(posts):
            kind = draw.choices(["kind", "nasty", "slow", "refused", "unreadable", "pictured"], [70, 20, 3, 1, 3, 3])[0]
            attached = {"unreadable": [UNREADABLE], "pictured": [draw.choice(images)] if number % 10 == 0 else []}
            sent.append({"id": str(number), "text": f"{kind} post {number}", "images": attached.get(kind, [])})
        for number in draw.sample(range(posts), reviews):
            label = "benign" if "nasty" in sent[number]["text"] else "harmful"  # Each changes the action.
            place = min(max(number + draw.randint(-50, 200), 0), posts - 1)
            due.setdefault(place, []).append({"post_id": str(number), "label": label})
        return cls(sent, due)

    @property
    def all_reviews(self):
        return [review for reviews in self.reviews.values() for review in reviews]

    @property
    def unseen(self):
        return {post["id"] for post in self.posts if UNREADABLE in post["images"] or "refused" in post["text"]}
