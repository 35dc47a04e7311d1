// Tests how the page turns a Job's events into lines, tasks, failures and rows of hosts.

import { filterOf, Record } from "../../../web/troupe_web/static/app/output/record.js";
import { hostsOf, tasksOf, timeOf } from "../../../web/troupe_web/static/app/output/results.js";
import { matcherFor } from "../../../web/troupe_web/static/app/output/search.js";
import { same } from "./assert.js";
import shared from "./task_cases.json" with { type: "json" };

const event = (kind, stdout, more) => ({ kind, stdout, slice: 0, attempt: 1, seconds: null, ...more });
const play = (more) => event("playbook_on_play_start", "\nPLAY [web] ***\n", more);
const task = (name, more) => event("playbook_on_task_start", `\nTASK [${name}]\n`, { task: name, ...more });
const ok = (name, host, more) => event("runner_on_ok", `ok: [${host}]\n`, { task: name, host, ...more });
const failed = (name, host, more) => event("runner_on_failed", `fatal: [${host}]\n`, { task: name, host, ...more });

function recordOf(...events) {
  const record = new Record();
  record.add(events);
  return record;
}

// Returns a line for each task, such as "debug: a ok, b failed".
const table = (record, hosts = [], query) =>
  tasksOf(record, hosts, query).map(({ title, results }) =>
    `${title}: ${[...results].map(([host, { result }]) => `${host} ${result}`).join(", ")}`
  );

// The same cases test the Python and the SQL. Each event's `at` is its index here, which ties a result to its event.
for (const { name, events } of shared.cases) {
  Deno.test(`each result is assigned to its task: ${name}`, () => {
    const record = recordOf(...events.map((one, at) => event(one.kind, "", { ...one, at })));
    const results = record.tasks.flatMap(({ title, history }) => history.map(({ at, result }) => [at, title, result]));
    const expected = events.flatMap(({ expect }, at) => expect ? [[at, ...expect.slice(0, 2)]] : []);
    same(results.sort(([a], [b]) => a - b), expected);
  });
}

Deno.test("a task shows each host's latest result within the chosen slice and attempt", () => {
  const [other, again] = [{ slice: 2 }, { attempt: 2 }];
  const record = recordOf(
    ...[play(), play(other), task("x"), task("x", other), ok("x", "a"), ok("x", "c", other)],
    ...[play(), task("x"), failed("x", "b", { failed: true })],
    ...[play(again), task("x", again), ok("x", "b", { ...again, changed: true })],
  );
  same(table(record), ["x: a ok, c ok, b changed"]);
  same(table(record, [], { attempt: "1" }), ["x: a ok, c ok, b failed"]);
  same(table(record, [], { slice: "2" }), ["x: c ok"]);
});

Deno.test("a task that hangs is listed with the hosts that are in it", () => {
  const row = (host, result) => ({ host, result, slice: 0, attempt: 1, task: "reboot" });
  const record = recordOf(play(), task("reboot"), ok("reboot", "a"));
  same(table(record, [row("a", "incomplete"), row("b", "interrupted")]), ["reboot: a ok, b interrupted"]);
  same(table(recordOf(play()), [row("b", "running")]), ["reboot: b running"]);
});

Deno.test("rescued and ignored failures are left out, and a failed loop points at its first failed item", () => {
  const item = (more) => event("runner_item_on_failed", "failed: item\n", { task: "x", host: "a", ...more });
  const record = recordOf(
    ...[failed("x", "a", { rescued: true }), item({ failed: true }), failed("x", "a", { ignored: true })],
    ...[item({ failed: true }), item({ failed: true }), failed("x", "a", { failed: true, stdout: "" })],
  );
  same(record.failures.map((one) => one.line), [4]);
});

Deno.test("a line without its newline is not joined with another slice's text", () => {
  const record = recordOf(
    event("verbose", "one "),
    event("verbose", "other\n", { slice: 2 }),
    event("verbose", "line\n"),
  );
  same(record.lines.map((line) => line.text), ["one line", "other"]);
});

Deno.test("one host's output has the headings of its own batches alone", () => {
  const record = recordOf(play(), task("x"), ok("x", "a"), play(), task("x"), ok("x", "b"), task("hangs"));
  const shown = (host) => record.lines.filter(filterOf({ host })).map((line) => line.text).filter(Boolean);
  same(shown("a"), ["PLAY [web] ***", "TASK [x]", "ok: [a]"]);
  same(shown("b"), ["PLAY [web] ***", "TASK [x]", "ok: [b]", "TASK [hangs]"]);
});

Deno.test("a task's title has no colour codes", () => {
  const name = "\x1b[31mred\x1b[0m";
  same(table(recordOf(play(), task(name), ok(name, "a"))), ["red: a ok"]);
});

Deno.test("a task's time counts overlapping hosts once, and adds up the attempts", () => {
  const ending = (end, seconds, more) => ({ at: `2026-01-01T00:00:${end}Z`, seconds, ...more });
  const record = recordOf(
    ...[play(), task("x"), ok("x", "a", ending(12, 2)), failed("x", "b", ending(16, 6))],
    ...[play({ attempt: 2 }), task("x", { attempt: 2 }), ok("x", "b", ending(30, 1, { attempt: 2 }))],
  );
  const times = (query) => tasksOf(record, [], query).map(timeOf).map((one) => [one.seconds, one.slowest.seconds]);
  same([times({}), times({ attempt: "2" })], [[[7, 6]], [[1, 1]]]);
});

Deno.test("a host's row leads to the failure that stopped it in the chosen attempt", () => {
  const fails = (attempt) => ["x", "cleanup"].map((name) => failed(name, "a", { failed: true, attempt }));
  const record = recordOf(...fails(1), ok("x", "b"), ok("x", "c"), ...fails(2), ok("y", "c", { attempt: 2 }));
  const hosts = [
    { host: "a", slice: 0, attempt: 2, result: "failed", task: "role : x", message: "down" },
    { host: "b", slice: 0, attempt: 1, result: "ok" },
    { host: "c", slice: 0, attempt: 2, result: "ok" },
  ];
  const shown = (query) => hostsOf(record, hosts, query).map((row) => [row.host, row.result, row.failedAt].join());
  same(shown({}), ["a,failed,5", "b,ok,", "c,ok,"]);
  same(shown({ attempt: "1" }), ["a,failed,1", "b,ok,", "c,retried,"]);
  same(shown({ attempt: "2" }), ["a,failed,5", "c,ok,"]);
});

Deno.test("a search finds a message however the output has quoted or broken it", () => {
  const printed = [
    "disk is full rc=28",
    String.raw`"disk is \u001b[31mfull\u001b[0m\r\nrc=28"`,
    "  Disk  is full\n  rc=28",
    String.raw`disk is empty, said \"C:\\df\"`,
  ];
  const { lines } = recordOf(...printed.map((text) => event("verbose", `${text}\n`, { slice: 2 })));
  const found = (needle) => [...lines.keys()].filter(matcherFor(needle, lines));
  same(found(" disk is full rc=28 "), [0, 1, 2]);
  same([found("[slice 2] rc"), found(String.raw`said "C:\df"`), found(" ")], [[3], [4], []]);
});
