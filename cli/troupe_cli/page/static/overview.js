// Runners, the queue and the history.

import { act, call, repeat, tell } from "./api.js";
import { button, confirmed, count, fill, h, moment, pill, progress, shortcuts, span, table, wide } from "./dom.js";

const ENDINGS = ["Succeeded", "Failed", "Aborted", "Abandoned"];
// Outlives the view, so that coming back from a Job finds the same list.
const filters = { search: "", phase: "", runner: "", queuePage: 0, historyPage: 0 };

export function showOverview(main, signal) {
  const [runners, queue, history] = [
    h("div", { class: "runners" }),
    h("div", { class: "card", id: "queue" }),
    h("div", { class: "card", id: "history" }),
  ];
  const [queueBar, historyBar] = [h("div", { class: "bar" }), h("div", { class: "bar" })];
  const narrow = (change) => choose({ queuePage: 0, historyPage: 0, ...change });
  const search = h("input", {
    type: "search",
    value: filters.search,
    placeholder: "Name, label, host or message  ( / )",
    "aria-label": "Filter Jobs",
    oninput: () => narrow({ search: search.value }),
  });
  const runner = h("select", { "aria-label": "Runner", onchange: () => narrow({ runner: runner.value }) });
  const jobsBar = h("div", { class: "bar" }, h("h2", {}, "Jobs"), search, runner);
  main.replaceChildren(h("h2", {}, "Runners"), runners, jobsBar, queueBar, queue, historyBar, history);
  shortcuts({ "/": () => search.focus() }, signal);

  let latest = 0;
  async function refresh() {
    const turn = ++latest;
    const view = await call("overview", filters, { signal });
    if (turn !== latest) return;
    tell("cluster", view.problem);
    document.querySelector("#place").textContent = `${view.scope ?? "all namespaces"} · ${view.server}`;
    const named = (item) => (view.scope ? item.name : `${item.namespace}/${item.name}`);
    const link = (job) => h("a", { href: `#/jobs/${job.namespace}/${job.name}`, "data-key": named(job) }, named(job));
    const cards = view.runners.toSorted((a, b) => a.approved - b.approved).map((one) => runnerCard(one, named(one)));
    fill(
      runners,
      cards.length ? cards : h("p", { class: "muted" }, "No Runner is in view. troupe ui -A shows all namespaces."),
    );
    const names = new Set([...view.runners.map((one) => one.name), filters.runner].filter(Boolean));
    fill(
      runner,
      h("option", { value: "" }, "All runners"),
      [...names].map((name) => h("option", { selected: name === filters.runner }, name)),
    );

    const waiting = ["Running", "Queued", "Pending"].map((phase) =>
      `${count(view.counts[phase] ?? 0)} ${phase.toLowerCase()}`
    );
    fill(
      queueBar,
      h("strong", {}, "Queue"),
      h("span", { class: "muted" }, waiting.join(" · ")),
      pager(view.queue, "queuePage"),
    );
    const queued = view.queue.rows.map((
      job,
    ) => [
      link(job),
      pill(job.phase),
      wide(job.message),
      job.slices && progress(job.slices.succeeded, job.slices.total),
      job.runner,
      job.priority,
      span(job.created),
    ]);
    fill(
      queue,
      table(
        ["Job", "Phase", "What it does or waits for", "Slices", "Runner", "Priority", "Age"],
        queued,
        "Nothing runs or waits.",
      ),
    );

    const toggle = (phase) =>
      button(
        `${phase} ${count(view.counts[phase] ?? 0)}`,
        () => narrow({ phase: filters.phase === phase ? "" : phase }),
        { "data-key": phase, "aria-pressed": String(filters.phase === phase) },
      );
    fill(historyBar, h("strong", {}, "History"), ENDINGS.map(toggle), pager(view.history, "historyPage"));
    const ended = view.history.rows.map((
      job,
    ) => [
      link(job),
      pill(job.phase),
      wide(job.message),
      job.hosts && `${count(job.hosts.ok)}/${count(job.hosts.total)}`,
      job.runner,
      span(job.startTime, job.completionTime),
      moment(job.completionTime),
    ]);
    fill(
      history,
      table(["Job", "Phase", "Result", "Hosts ok", "Runner", "Took", "Ended"], ended, "No finished Job matches."),
    );
  }

  function choose(change) {
    Object.assign(filters, change);
    refresh().catch(() => {}); // The regular refresh tells of a failure.
  }

  function pager({ total, page, first, rows }, name) {
    const turn = (label, step, isEnd) => button(label, () => choose({ [name]: page + step }), { disabled: isEnd });
    const place = h("span", { class: "muted" }, `${count(first + 1)}–${count(first + rows.length)} of ${count(total)}`);
    return total > rows.length &&
      h("div", { class: "buttons" }, place, turn("Previous", -1, !page), turn("Next", 1, first + rows.length >= total));
  }

  repeat("overview", () => (document.hidden && latest ? undefined : refresh()), 1500, signal);
}

function runnerCard(runner, name) {
  async function approve() {
    const question =
      `Approve ${name}? It will get the Secrets of the Jobs that it runs. Its RTE must have printed the fingerprint ${runner.fingerprint}.`;
    if (await confirmed(question, "Approve")) {
      await act(`runners/${runner.namespace}/${runner.name}/approve`, { fingerprint: runner.fingerprint });
    }
  }
  const facts = [runner.mode, runner.default && "default", runner.queued && `${count(runner.queued)} queued`].filter(
    Boolean,
  ).join(" · ");
  const approval = !runner.approved &&
    h("div", { class: "buttons" }, button("Approve", approve, { class: "primary", "data-key": name }));
  const members = (runner.members ?? []).map((member) => [
    [wide(member.id), ["draining", "standby", "disconnected"].map((word) => member[word] && [" ", pill(word)])],
    `${member.version} · Ansible ${member.ansible}`,
    member.slots ? progress(member.running, member.slots) : `${member.running} running`,
  ]);
  const explanation = runner.approved
    ? runner.state !== "Ready" && runner.message
    : ["Asks to join, with the fingerprint ", h("span", { class: "mono" }, runner.fingerprint)];
  return h(
    "section",
    { class: "card", "aria-label": name },
    h(
      "div",
      { class: "bar" },
      h("strong", {}, name),
      pill(runner.state),
      h("span", { class: "muted" }, facts),
      approval,
    ),
    explanation && h("p", { class: "muted" }, explanation),
    members.length > 0 && table(["RTE", "Version", "Slots in use"], members),
  );
}
