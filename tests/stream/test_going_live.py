"""The checklist of docs/connecting.md, from the shadow to live, on real Kafka."""


def test_nothing_is_published_in_the_shadow_and_going_live_brings_no_removed_post_back(platform):
    platform.send("posts", {"id": "missed", "text": "a sly remark"}, {"id": "flagged", "text": "a nasty remark"})
    platform.send("reviews", *({"post_id": each, "label": "harmful"} for each in ("missed", "flagged")))

    shadow = platform.worker(shadow="hateful")
    platform.settle()
    compared = "It flagged 1 of the 2 posts that moderators removed"
    platform.until(lambda: compared in platform.run("status", shadow="hateful").stdout)
    shadow.terminate()
    assert (shadow.wait(), platform.verdicts()) == (0, [])

    platform.worker()
    later = {"missed": "edited to look fine", "repost": "A sly remark", "new": "good morning"}
    platform.send("posts", *({"id": post_id, "text": text} for post_id, text in later.items()))
    platform.until(lambda: platform.judged() >= later.keys())
    acted = {(each["post_id"], each["post_action"]) for each in platform.verdicts()}
    assert acted == {("missed", "block"), ("repost", "block"), ("new", "allow")}
