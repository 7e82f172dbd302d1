// Appeals: any post with its story, an author's posts, and taking back a reviewer's decisions.

import { call, escaped, query } from "./api.js";
import { attempt, badge, button, confirmed, counted, el, field, fill, notify, quiet, table, time, words } from "./dom.js";
import { authorLink, caseLink, policyLink, postLink, postView, postsTable } from "./evidence.js";
import { drafted, leads, myName } from "./session.js";

const SETTLING_MS = 1000;
const submitted = (action) => (event) => {
  event.preventDefault();
  attempt(action);
};

export async function lookupPage() {
  const finder = (label, page, key) => {
    const id = el("input", { required: true, autocomplete: "off", "data-key": key, autofocus: Boolean(key) });
    return el("form", { class: "bar ends", onsubmit: submitted(() => { location.hash = `#/${page}/${escaped(id.value)}`; }) },
      field(label, id), el("button", {}, `Show the ${page}`));
  };
  return el("div", {},
    el("div", { class: "bar" }, el("h1", {}, "Look up")),
    el("div", { class: "card" }, el("h2", {}, "A post or an author"), finder("Post's id", "post", "/"), finder("Author's id", "author")),
    leads() && undoForm((await call("/v1/reviewers")).names));
}

function undoForm(names) {
  const reviewer = el("select", { required: true }, el("option", { value: "" }, "Choose…"), names.map((value) => el("option", { value }, value)));
  const since = el("input", { type: "datetime-local", required: true }), until = el("input", { type: "datetime-local" });
  const listed = (withdrawn) => table(["post", "policy", "label", "reviewed"],
    withdrawn.slice(0, 100).map((each) => [each.post_id, each.policy, each.label, time(each.reviewed_at)]));

  async function undo() {
    const range = { reviewer: reviewer.value, by: myName(), since: new Date(since.value), until: until.value ? new Date(until.value) : null };
    const { withdrawn } = await call("/v1/reviews/undo", "POST", { ...range, dry_run: true }, 120_000);
    if (!withdrawn.length) return notify(`${range.reviewer} has no decision in that range that could be withdrawn.`);
    if (!await confirmed(`Withdraw ${counted(withdrawn.length, "decision")} of ${range.reviewer}?`, "Withdraw", listed(withdrawn))) return;
    const done = await call("/v1/reviews/undo", "POST", { ...range, until: withdrawn[0].reviewed_at }, 600_000);
    notify(`Withdrew ${counted(done.withdrawn.length, "decision")} of ${range.reviewer}.`);
  }

  return el("div", { class: "card" }, el("h2", {}, "Take back a reviewer's decisions"),
    el("form", { class: "bar ends", onsubmit: submitted(undo) },
      field("Reviewer", reviewer), field("From", since), field("Until (default: now)", until), el("button", {}, "List them")));
}

export async function authorPage(id) {
  const page = el("div");

  async function load(before, shown = []) {
    const found = await call(`/v1/authors/${escaped(id)}?${query({ before })}`);
    const posts = [...shown, ...found.posts];
    fill(page,
      el("div", { class: "bar" }, el("h1", {}, `Author ${id}`), el("span", { class: "quiet" }, counted(found.removals, "removal"))),
      postsTable(posts), found.next && button("More", () => load(found.next, posts)));
  }

  await load();
  return page;
}

export async function postPage(id) {
  const page = el("div"), path = `/v1/posts/${escaped(id)}`;

  // What was stored stays stored, even if the page can't be loaded again.
  async function changed(text, failed = false) {
    await load().then(() => notify(text, failed), (error) => notify(`${text} The page couldn't be loaded again: ${error.message}.`, true));
  }

  async function overturn(post, verdict, label, withCopies, note) {
    const verb = label === "harmful" ? "Block" : "Allow", others = post.settles[verdict.policy][label] - 1, resting = post.settled[verdict.policy];
    const staysDeleted = post.deleted && label === "benign" ? " Its author deleted it, and it stays deleted." : "";
    const effect = withCopies
      ? `This also decides ${others ? `${counted(others, "copy", "copies")} of it, and ` : ""}later reposts.`
      : resting ? `${counted(resting, "copy", "copies")} rested on the earlier decision, and will be judged anew.` : "No other post changes.";
    if (!await confirmed(`${verb} post ${post.id} under ${verdict.policy}?`, verb, el("p", {}, effect, staysDeleted))) return;
    const authority = Math.max(1, ...post.reviews.filter((review) => review.stands).map((review) => review.authority));
    let answer;
    try {
      answer = await call("/v1/reviews/overturn", "POST", {
        post_id: post.id, policy: verdict.policy, verdict_id: verdict.id, label, note: note.value.trim() || null,
        precedent: withCopies, reviewer: myName(), authority });
    } catch (error) {
      if (error.status !== 409) throw error;
      return changed(`Nothing was changed: ${error.message}. This is how it stands now.`, true);
    }
    note.forget();
    const stands = answer.outcome === "learned" && !answer.reason;
    await changed(stands ? `Post ${post.id} is marked ${label}.${staysDeleted}` : `The review is ${answer.outcome}: ${answer.reason ?? "nothing changed"}.`, !stands);
  }

  async function withdraw(review) {
    if (!await confirmed(`Withdraw ${review.reviewer}'s decision?`, "Withdraw", el("p", {}, "The post and its copies go back to how they were before it."))) return;
    const which = { reviewer: review.reviewer, post_id: id, since: review.reviewed_at, until: review.reviewed_at, by: myName() };
    const { withdrawn } = await call("/v1/reviews/undo", "POST", which);
    await changed(withdrawn.length ? "The decision is withdrawn." : "That decision no longer stood.");
  }

  function present(post, verdict, note) {
    const standing = post.reviews.filter((each) => each.stands && [verdict.policy, "*"].includes(each.policy));
    // A removal of another edit, or of the post as a whole, keeps it blocked too.
    const removal = verdict.decided_by === "moderator" && verdict.action === "block" && standing.findLast((each) => each.label === "harmful");
    const review = removal || standing.find((each) => each.policy === verdict.policy && each.content_hash === verdict.content_hash);
    const labels = { allow: ["harmful"], review: ["benign", "harmful"], block: ["benign"] }[verdict.action];
    const choices = (label) => {
      const verb = label === "harmful" ? "Block" : "Allow", others = post.settles[verdict.policy][label] - 1;
      return [
        button(`${verb} this post`, () => overturn(post, verdict, label, false, note)),
        button(`${verb} it and ${others > 0 ? counted(others, "copy", "copies") : "later reposts"}`, () => overturn(post, verdict, label, true, note))];
    };
    return el("div", { class: "present" },
      el("p", {}, badge(verdict.action), " under ", policyLink(verdict.policy), `, by ${review ? review.reviewer ?? "a moderator" : verdict.decided_by}`),
      el("div", { class: "bar" },
        leads() && verdict.policy in post.settles && labels.map(choices),
        review?.reviewer && (leads() || review.reviewer === myName()) && button("Withdraw the decision", () => withdraw(review))));
  }

  // A worker settles them after a decision, so they are read again until it is done.
  function copiesView(post, view = el("div")) {
    const { total, posts } = post.copies;
    const again = async () => view.isConnected && copiesView(await call(path).catch(() => post), view);
    if (post.settling && total) setTimeout(again, SETTLING_MS);
    return fill(view, total > 0 && [
      el("h2", {}, counted(total, "copy", "copies")), postsTable(posts), total > posts.length && quiet(`The first ${posts.length} are shown.`)]);
  }

  async function load() {
    const post = await call(path), statement = el("div");
    const latest = [...new Map(post.verdicts.map((verdict) => [verdict.policy, verdict])).values()];
    const note = drafted(`appeal/${id}`, el("input", { autocomplete: "off", maxlength: 4000 }));
    const showStatement = async () => fill(statement, el("div", { class: "card statement" }, words((await call(`${path}/statement`)).text)));
    fill(page,
      el("div", { class: "bar" }, el("h1", {}, `Post ${post.id}`), post.author && el("span", {}, "by ", authorLink(post.author)), post.deleted && badge("deleted", "")),
      el("div", { class: "card columns" },
        el("div", {}, el("h2", {}, "What it says"), postView(post.content)),
        el("div", {}, el("h2", {}, "How it stands"),
          latest.length ? latest.map((verdict) => present(post, verdict, note)) : quiet("Its verdicts have expired."),
          latest.length > 0 && (leads() ? field("Why you overturn it", note) : quiet("A lead can overturn it.")))),
      el("h2", {}, "Its story"),
      table(["when", "who", "what", "policy", "why"], post.events.map((event) => [
        time(event.time), event.who, [event.what, event.source_post && [" (see ", postLink(event.source_post), ")"]], event.policy,
        [event.why, event.lessons.map((lesson) =>
          el("p", {}, "It was shown ", caseLink(lesson.case_id, `the ${lesson.corrected ? "correction" : "label"} of post ${lesson.post_id}`), "."))]])),
      copiesView(post),
      latest.length > 0 && [el("h2", {}, "For its author"), fill(statement, button("Show the statement of reasons", showStatement))]);
  }

  await load();
  return page;
}
