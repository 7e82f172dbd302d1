"""The queue's page in real Chromium, with several people at once."""

from playwright.sync_api import expect

from detector.store import users
from tests.support.console import at_the_console
from tests.support.examples import picture
from tests.support.team import actions, add_reply, becomes, decide, send, story


async def fill(team, names):
    for name in names:
        await send(team, name, f"nasty {name}")


async def reviews(team, *post_ids):
    found = [(await story(team, post_id))["reviews"] for post_id in post_ids]
    return [[(each["label"], each["note"]) for each in own] for own in found]


async def test_two_moderators_get_their_own_cards_and_hear_what_happened_meanwhile(team):
    await fill(team, "abcde")

    def work(run, ann, bob):
        ann.has("a")
        bob.has("b")
        run(team.bob.post("/v1/reviews", json={"post_id": "a", "label": "benign"}))
        ann.press("a")
        ann.is_told("wasn't saved: bob marked it benign", failed=True)
        ann.rest()
        ann.press("j")
        ann.has("c")

        run(send(team, "b", "nasty, but edited"))
        bob.press("a")
        bob.is_told("has been edited since", failed=True)
        bob.click("Show the edit")
        bob.sees("nasty, but edited")
        bob.rest()
        assert run(actions(team, "a", "b")) == ["allow", "review"]

        ann.press("n", *"satire?", "Escape", "e")
        ann.has("d")
        assert run(team.lea.get("/v1/queue")).json()["items"][0]["reasons"][0]["reason"] == "satire?"
        ann.press("j")
        ann.has("e")
        bob.press("a")
        bob.has("d")
        ann.press("k")
        ann.is_told("another moderator has the post now", failed=True)

        run(team.parts.database.write(users.remove, "bob"))
        bob.press("a")
        bob.sees("That token was refused")
        bob.sign_in(run(team.parts.database.write(users.add, "bob", "moderator")))
        bob.is_told("Post d is marked harmful")

    await at_the_console(team, ["ann", "bob"], work)


async def test_no_slip_decides_a_post(team):
    await fill(team, "abcde")

    def work(run, ann):
        page = ann.page

        def twice(action, following):
            """The second comes 200 ms after the next card, however slow the machine is."""
            page.evaluate(
                """([action, following]) => new Promise((done) => {
                    const act = () => action === "key"
                      ? document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }))
                      : document.querySelector("[data-key=a]").click();
                    const watcher = new MutationObserver(() => {
                      if (document.querySelector("article h2")?.textContent !== `Post ${following}`) return;
                      watcher.disconnect();
                      setTimeout(() => done(act()), 200);
                    });
                    watcher.observe(document.body, { childList: true, subtree: true });
                    act();
                    act();
                })""",
                [action, following],
            )
            ann.has(following)

        twice("key", "b")
        twice("click", "c")
        ann.press("n", "Enter")
        ann.is_told("The note is empty")
        assert run(reviews(team, *"abc")) == [[("harmful", None)], [("harmful", None)], []]

        save = ann.hold("queue/decide")
        ann.press("Escape", "a", "n", *"a ca")
        save().continue_()
        ann.sees("The decision is saved")
        ann.rest()
        ann.press(*"use", "Enter")
        ann.has("d")
        assert run(reviews(team, *"cd")) == [[("harmful", None), ("harmful", "a cause")], []]

    await at_the_console(team, ["ann"], work)


async def test_undo_means_the_last_decision_even_after_a_lost_answer_or_a_reload(team):
    await fill(team, "abc")

    def work(run, ann):
        ann.press("a")
        ann.has("b")
        save = ann.hold("queue/decide")
        ann.press("c")
        save().fetch()
        save().abort()
        ann.is_told("may not be saved", failed=True)
        ann.rest()
        ann.press("c")
        ann.has("c")
        ann.page.reload()
        ann.has("c")
        ann.press("u")
        ann.has("b")
        assert run(actions(team, *"ab")) == ["block", "review"]
        ann.press("u")
        ann.has("a")
        assert run(actions(team, *"ab")) == ["review", "review"]

    await at_the_console(team, ["ann"], work)


async def test_failures_are_in_view_and_drafts_and_places_are_kept(team):
    await send(team, "long", "nasty\n" * 200 + "the end")
    await fill(team, "bc")

    def work(run, ann):
        page, text = ann.page, ann.page.locator(".post .words")
        ann.press("n", *"draft", "Escape", "j")
        ann.has("b")
        page.get_by_role("link", name="Look up").click()
        ann.sees("A post or an author")
        page.go_back()
        ann.has("b")
        ann.press("k")
        ann.has("long")
        expect(page.get_by_label("Note")).to_have_value("draft")
        assert text.bounding_box()["height"] < 400
        ann.sees("It goes on.")
        ann.click("Show all or less of the text")
        assert text.bounding_box()["height"] > 4000

        page.mouse.wheel(0, 3000)
        save = ann.hold("queue/decide")
        ann.press("a")
        expect(page.get_by_text("Still waiting for the server")).to_be_in_viewport(timeout=10_000)
        save().fulfill(status=503, json={"error": {"message": "the disk is full"}})
        ann.is_told("the disk is full", failed=True)
        ann.rest()
        refresh = ann.hold("queue/claim")
        ann.press("a")
        refresh().abort()
        ann.is_told("Post long is marked harmful. The next card couldn't be loaded", failed=True)
        assert run(reviews(team, "long")) == [[("harmful", "draft")]]
        ann.click("Next card")
        ann.has("b")

    await at_the_console(team, ["ann"], work)


async def test_a_card_has_all_its_policies_the_authors_removals_and_the_whole_post(serve_team):
    team = await serve_team(policies=["hateful", "spam"], http={"lease_seconds": 2})
    await send(team, "earlier", "nasty before", author="u", policies=["hateful"])
    await decide(team.lea, "earlier", "harmful")
    await team.parts.database.write(add_reply, team.parts)
    for post_id in ("both", "copy"):
        await send(team, post_id, "nasty twice", author="u")

    def work(run, ann):
        page = ann.page
        ann.has("both")
        page.get_by_text("The policy and its other rules").click()
        for text in ("Asks for passwords", "it is spam or a scam", "1 other post removed", "harmful blocks 2 posts"):
            ann.sees(text)
        with page.expect_request("**/queue/claim?post=both*"):  # The lease is renewed.
            ann.press("2")
        ann.sees("Attacks or demeans")
        ann.press("1", "a")
        ann.is_told("marked harmful under spam, which settles 2 posts")
        ann.sees("Attacks or demeans")
        ann.has("both")
        page.get_by_label("Policy", exact=True).select_option("spam")
        ann.sees("Nothing waits for you")
        page.get_by_label("Policy", exact=True).select_option("hateful")
        ann.has("both")
        ann.press("c")
        ann.has("reply")
        run(becomes(team, copy="allow"))

        parent, quoted = page.locator(".context").all()
        expect(parent).to_contain_text("not the author's post")
        expect(parent).to_contain_text("my first marathon")
        expect(quoted).to_contain_text("isn't known")
        expect(page.locator(".post .words")).to_have_text(["Do it", "spoken <b>words</b>", "ON A CARD"])
        expect(page.locator(".post img[src]")).to_have_count(2)
        expect(parent.locator("img")).to_have_css("filter", "blur(28px)")

    await at_the_console(team, ["ann"], work)


async def test_the_card_of_a_removed_posts_edit_says_why_and_can_restore_it(team):
    await send(team, "p", "nasty")
    await decide(team.bob, "p", "harmful")
    await send(team, "p", "Sorry, I take that back")

    def work(run, ann):
        ann.has("p")
        ann.sees("has changed since it was removed, and no harm was found in it now")
        ann.press("c")
        ann.is_told("is marked benign")

    await at_the_console(team, ["ann"], work)
    assert await actions(team, "p") == ["allow"]


async def test_a_correction_with_no_note_is_asked_what_was_missed_and_the_answer_teaches(team):
    await fill(team, "abcd")

    def work(run, ann):
        question = ann.page.get_by_label("What did patmd miss?")
        ann.has("a")
        ann.press("c")
        ann.has("b")
        ann.press("w", *"Brickvale is a game", "Enter")
        ann.is_told("Your note on post a is saved")
        assert run(reviews(team, "a"))[0][-1] == ("benign", "Brickvale is a game")

        ann.rest()
        ann.press("c")
        ann.has("c")
        expect(question).to_be_visible()
        ann.press("u")
        ann.has("b")
        expect(question).to_have_count(0)
        ann.press("a")
        ann.has("c")
        expect(question).to_have_count(0)

        run(send(team, "later", "nasty a, once more"))
        ann.visit("post/later", "later")
        ann.page.get_by_role("link", name="the correction of post a").click()
        ann.sees("Brickvale is a game")

    await at_the_console(team, ["ann"], work)


async def test_no_card_or_late_answer_takes_the_focus_from_someone_who_is_typing(serve_team):
    team = await serve_team(http={"lease_seconds": 4})
    await fill(team, "a")

    def work(run, ann):
        ann.press("c")
        ann.sees("Nothing waits")
        ann.rest()
        ann.press("w", *"it is")
        run(fill(team, "bc"))
        ann.has("b")
        lesson = ann.hold("queue/decide")
        ann.press(*" a cat", "Enter", "Escape", "n", *"and ")
        lesson().continue_()
        ann.is_told("Your note on post a is saved")
        ann.rest()
        ann.press(*"a catch")
        expect(ann.page.locator("#note")).to_have_value("and a catch")
        assert run(reviews(team, "a", "b")) == [[("benign", None), ("benign", "it is a cat")], []]

    await at_the_console(team, ["ann"], work)


async def test_a_card_is_decided_with_tab_and_enter_alone_and_the_focus_is_never_lost(serve_team):
    team = await serve_team(policies=["sexual"])
    await fill(team, "ab")

    def work(run, ann):
        def tab_to(control):
            for _ in range(40):
                ann.press("Tab")
                if control.evaluate("control => control === document.activeElement"):
                    return expect(control).to_be_in_viewport()
            raise AssertionError(f"Tab never reaches {control}")

        ann.has("a")
        tab_to(ann.page.get_by_label("The rule that it breaks"))
        ann.press("ArrowDown")
        tab_to(ann.page.get_by_role("button", name="Agree: harmful"))
        ann.press("Enter")
        ann.has("b")
        expect(ann.page.locator("article")).to_be_focused()
        expect(ann.page.get_by_label("The rule that it breaks")).to_have_value("")
        assert run(story(team, "a"))["reviews"][0]["rule"] == "minors"

        tab_to(ann.page.get_by_role("link", name="Patterns"))
        ann.press("Enter")
        ann.sees("Cases without one too")
        ann.press("/", *"no such words")
        ann.sees("Try fewer words")
        expect(ann.page.get_by_role("searchbox")).to_be_focused()
        expect(ann.page.get_by_role("searchbox")).to_have_value("no such words")

    await at_the_console(team, ["ann"], work)


async def test_a_case_is_shown_by_its_post_and_a_picture_that_is_missing_says_so(team):
    image = picture().data_uri
    await send(team, "first", "A nasty remark about them all", image=image)
    case_id = (await decide(team.bob, "first", "benign"))["case_id"]
    assert (
        case_id
        in (await send(team, "repost", "A nasty remark about them all", image=image))["verdicts"][0]["rationale"]
    )
    await team.post("/v1/reports", json={"post_id": "repost"})

    def work(run, ann):
        ann.has("repost")
        link = ann.page.get_by_role("link", name="“A nasty remark about them all”")
        expect(link.get_by_role("img")).to_have_css("filter", "blur(5px)")
        assert case_id not in ann.page.locator("main").inner_text()
        ann.page.route("**/v1/pictures/**", lambda request: request.abort())
        ann.page.reload()
        expect(ann.page.locator(".post").get_by_alt_text("A picture is missing")).to_have_css("filter", "none")
        link.click()
        ann.sees("Source: post first")

    await at_the_console(team, ["ann"], work)
