"""The model server fails in each way that one does. Real Kafka, real worker processes."""

import time

from tests.support.model_server import completion, hang, status


def test_posts_wait_out_each_outage_and_none_is_blamed(make_platform):
    settings = {
        "worker__in_flight": 4,
        "worker__stall_seconds": 6,
        "judge__timeout_seconds": 1,
        "judge__model": "scripted",
    }
    platform = make_platform(judge__api_key="sk-secret", **settings).create_topics()
    model, worker = platform.model, platform.worker("--role", "detect")
    platform.until(lambda: "partitions assigned" in worker.log())
    outages = {
        "down": None,
        "429": status(429),
        "401": status(401, "wrong key sk-secret"),
        "404": status(404),
        "500": status(500, "wrong key sk-secret"),
        "hang": hang(),
    }
    for name, fault in outages.items():
        model.fault, asked, judged = fault, len(model.calls), len(platform.judged())
        if not fault:
            model.stop()
        platform.send("posts", *({"id": f"{name}-{number}", "text": f"{name} {number}"} for number in range(10)))
        if fault:
            platform.until(lambda asked=asked: len(model.calls) >= asked + 12)
        else:
            time.sleep(10)  # With its window full, for longer than the session timeout and the stall limit.
        assert (platform.lag(), len(platform.judged())) == (10, judged), name
        model.fault = None
        if not fault:
            model.start()
        platform.settle()
    assert [verdict["action"] for verdict in platform.verdicts()] == ["allow"] * 60
    assert worker.poll() is None and worker.log().count("partitions assigned") == 1
    assert "can't reach the model server" in worker.log() and "sk-secret" not in worker.log()


def test_a_post_that_the_model_cannot_judge_goes_to_review_and_the_rest_go_on(platform):
    async def fault(call):
        if call.text == "cut":
            return completion('{"analysis": "It reads as ben', finish_reason="length")
        await hang(lambda call: call.text == "hang")(call)
        return await status(int(call.text))(call) if call.text.isdigit() else None

    platform.model.fault = fault
    # Its three tries at the one that hangs take longer than the stall limit, and each shows that it isn't stuck.
    worker = platform.worker("--role", "detect", judge__timeout_seconds=3, worker__stall_seconds=7)
    platform.until(lambda: "partitions assigned" in worker.log())
    platform.send("posts", *({"id": text, "text": text} for text in ("cut", "500", "400", "hang", "fine")))
    platform.until(lambda: platform.lag() == 0 or worker.poll() is not None)
    assert {v["post_id"]: (v["action"], v["error"] and v["error"]["code"]) for v in platform.verdicts()} == {
        "cut": ("review", "invalid_output"),
        "500": ("review", "model_error"),
        "400": ("review", "model_refused"),
        "hang": ("review", "model_timeout"),
        "fine": ("allow", None),
    }
