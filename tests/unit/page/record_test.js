import { filterOf, Record } from "../../../web/troupe_web/static/app/output/record.js";
import { hostsOf, tasksOf, timeOf } from "../../../web/troupe_web/static/app/output/results.js";
import { matcherFor } from "../../../web/troupe_web/static/app/output/search.js";
import { same } from "./assert.js";

const event = (kind, stdout, more) => ({ kind, stdout, slice: 0, attempt: 1, seconds: null, ...more });
const play = (more) => event("playbook_on_play_start", "\nPLAY [web] ***\n", more);
const task = (name, more) => event("playbook_on_task_start", `\nTASK [${name}]\n`, { task: name, ...more });
const ok = (name, host, more) => event("runner_on_ok", `ok: [${host}]\n`, { task: name, host, ...more });
const failed = (name, host, more) => event("runner_on_failed", `fatal: [${host}]\n`, { task: name, host, ...more });

function recorded(...events) {
  const record = new Record();
  record.add(events);
  return record;
}

const table = (record, hosts = [], query) =>
  tasksOf(record, hosts, query).map(({ title, results }) =>
    `${title}: ${[...results].map(([host, { result }]) => `${host} ${result}`).join(", ")}`
  );

Deno.test("tasks of one name stay apart, also where only one host runs the first", () => {
  const record = recorded(play(), task("debug"), ok("debug", "a"), task("debug"), ok("debug", "b"), ok("debug", "a"));
  same(table(record), ["debug: a ok", "debug (2): b ok, a ok"]);
});

Deno.test("batches, slices and attempts share their tasks, and the latest attempt counts", () => {
  const [other, again] = [{ slice: 2 }, { attempt: 2 }];
  const record = recorded(
    ...[play(), play(other), task("x"), task("x", other), ok("x", "a"), ok("x", "c", other)],
    ...[play(), task("x"), failed("x", "b", { failed: true })],
    ...[play(again), task("x", again), ok("x", "b", { ...again, changed: true })],
  );
  same(table(record), ["x: a ok, c ok, b changed"]);
  same(table(record, [], { attempt: "1" }), ["x: a ok, c ok, b failed"]);
  same(table(record, [], { slice: "2" }), ["x: c ok"]);
});

Deno.test("without headings, and with a name for each host, results still find their task", () => {
  same(table(recorded(play(), ok("x", "a"), ok("x", "a"), ok("x", "b"))), ["x: a ok, b ok", "x (2): a ok"]);
  same(table(recorded(play(), task("on a"), ok("on a", "a"), ok("on b", "b"))), ["on a: a ok, b ok"]);
});

Deno.test("the task that hung is there, with the hosts that were in it", () => {
  const row = (host, result) => ({ host, result, slice: 0, attempt: 1, task: "reboot" });
  const record = recorded(play(), task("reboot"), ok("reboot", "a"));
  same(table(record, [row("a", "incomplete"), row("b", "interrupted")]), ["reboot: a ok, b interrupted"]);
  same(table(recorded(play()), [row("b", "running")]), ["reboot: b running"]);
});

Deno.test("only failures that counted are failures, and a loop's is at its first failed item", () => {
  const item = (more) => event("runner_item_on_failed", "failed: item\n", { task: "x", host: "a", ...more });
  const record = recorded(
    ...[failed("x", "a", { rescued: true }), item({ failed: true }), failed("x", "a", { ignored: true })],
    ...[item({ failed: true }), item({ failed: true }), failed("x", "a", { failed: true, stdout: "" })],
  );
  same(record.failures.map((one) => one.line), [4]);
});

Deno.test("a line that one slice has not ended takes in nothing of another", () => {
  const record = recorded(
    event("verbose", "one "),
    event("verbose", "other\n", { slice: 2 }),
    event("verbose", "line\n"),
  );
  same(record.lines.map((line) => line.text), ["one line", "other"]);
});

Deno.test("one host's output has the headings of its own batches alone", () => {
  const record = recorded(play(), task("x"), ok("x", "a"), play(), task("x"), ok("x", "b"), task("hangs"));
  const shown = (host) => record.lines.filter(filterOf({ host })).map((line) => line.text).filter(Boolean);
  same(shown("a"), ["PLAY [web] ***", "TASK [x]", "ok: [a]"]);
  same(shown("b"), ["PLAY [web] ***", "TASK [x]", "ok: [b]", "TASK [hangs]"]);
});

Deno.test("a task's title has no colour codes", () => {
  const name = "\x1b[31mred\x1b[0m";
  same(table(recorded(play(), task(name), ok(name, "a"))), ["red: a ok"]);
});

Deno.test("a task takes the time during which any host was in it, in any attempt", () => {
  const ending = (end, seconds, more) => ({ at: `2026-01-01T00:00:${end}Z`, seconds, ...more });
  const record = recorded(
    ...[play(), task("x"), ok("x", "a", ending(12, 2)), failed("x", "b", ending(16, 6))],
    ...[play({ attempt: 2 }), task("x", { attempt: 2 }), ok("x", "b", ending(30, 1, { attempt: 2 }))],
  );
  const times = (query) => tasksOf(record, [], query).map(timeOf).map((one) => [one.seconds, one.slowest.seconds]);
  same([times({}), times({ attempt: "2" })], [[[7, 6]], [[1, 1]]]);
});

Deno.test("a host's row leads to the failure that stopped it in the chosen attempt", () => {
  const fails = (attempt) => ["x", "cleanup"].map((name) => failed(name, "a", { failed: true, attempt }));
  const record = recorded(...fails(1), ok("x", "b"), ok("x", "c"), ...fails(2), ok("y", "c", { attempt: 2 }));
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
  const { lines } = recorded(...printed.map((text) => event("verbose", `${text}\n`, { slice: 2 })));
  const found = (needle) => [...lines.keys()].filter(matcherFor(needle, lines));
  same(found(" disk is full rc=28 "), [0, 1, 2]);
  same([found("[slice 2] rc"), found(String.raw`said "C:\df"`), found(" ")], [[3], [4], []]);
});
