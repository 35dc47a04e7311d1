// The output, with what narrows it, searches it and takes it away.

import { count, counted } from "../format.js";
import { html, useMemo, useState } from "../html.js";
import { ask } from "../parts/dialog.js";
import { useKeys } from "../parts/keys.js";
import { Chip, Search } from "../parts/widgets.js";
import { choose, route } from "../route.js";
import { Log } from "./log.js";
import { wholeText } from "./reading.js";
import { filterOf } from "./record.js";
import { RunChoice } from "./run_choice.js";
import { matcherFor, patternFor } from "./search.js";

// The numbers of the lines that pass. As lines come, only those are looked at, and the list stays the same object.
function useNumbers(record, passes, dependencies) {
  const state = useMemo(() => ({ numbers: [], seen: 0 }), dependencies);
  while (state.seen < record.lines.length) {
    if (passes(record.lines[state.seen], state.seen++)) state.numbers.push(state.seen);
  }
  return state.numbers;
}

function Taking({ source, name }) {
  const { query } = route.get();
  const chosen = ["slice", "attempt", "host"].filter((one) => query[one]).map((one) => `-${one}-${query[one]}`);
  const [said, say] = useState({});
  const trying = (deed, work, done) => async () => {
    if (said[deed] === "Reading…") return;
    say({ [deed]: "Reading…" });
    try {
      await work();
      say({ [deed]: done });
      setTimeout(() => say((last) => last[deed] === done ? { ...last, [deed]: undefined } : last), 2000);
    } catch (error) {
      say({});
      ask({ title: `Cannot ${deed} the output`, text: error.message });
    }
  };
  // Given a promise, the clipboard still counts the click as its permission.
  const copy = () => navigator.clipboard.write([new ClipboardItem({ "text/plain": wholeText(source, query) })]);
  async function download() {
    const href = URL.createObjectURL(await wholeText(source, query));
    Object.assign(document.createElement("a"), { href, download: `${name}${chosen.join("")}.log` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return html`
    <button data-key="copy" onClick=${trying("copy", copy, "Copied")}>${said.copy ?? "Copy all"}</button>
    <button data-key="download" onClick=${trying("download", download)}>${said.download ?? "Download"}</button>
  `;
}

export function OutputTab({ record, isCaughtUp, source, name }) {
  const { query } = route.get();
  const [jump, setJump] = useState(0);
  const [current, passes] = [Number(query.line) || null, filterOf(query)];
  const filters = [query.slice, query.attempt, query.host, record.batchCounts.get(query.host)];
  const pattern = useMemo(() => patternFor(query.search), [query.search]);
  const numbers = useNumbers(record, passes, filters);
  function matching(needle) {
    const isMatch = matcherFor(needle, record.lines);
    return (line, place) => passes(line) && isMatch(place);
  }
  const matches = useNumbers(record, matching(query.search), [pattern, ...filters]);
  const failures = [...new Set(record.failures.filter(passes).map((one) => one.line))].sort((a, b) => a - b);
  // The current line may be a search's match, which does not mean that the failures before it have been seen.
  const [visited, setVisited] = useState(query.search ? null : current);
  const failure = visited === current && failures.includes(current) ? current : null;

  function go(line, among) {
    if (!line) return;
    setVisited(among === failures ? line : null);
    choose({ line });
    setJump(jump + 1);
  }
  const next = (among, from = current) => go(among.find((line) => line > from) ?? among[0], among);
  const previous = (among, from = current) => go(among.findLast((line) => line < from) ?? among.at(-1), among);
  useKeys({
    n: () => next(matches),
    N: () => previous(matches),
    f: () => next(failures, failure),
    F: () => previous(failures, failure),
    j: () => next(numbers),
    k: () => previous(numbers),
  });
  function press(event) {
    if (event.key === "Enter") (event.shiftKey ? previous : next)(matches);
    if (event.key !== "Escape") return;
    event.preventDefault();
    document.querySelector(".log").focus();
  }

  const among = (some) => some.includes(current) && `${count(some.indexOf(current) + 1)} of ${count(some.length)}`;
  const place = pattern ? among(matches) || `${count(matches.length)} found` : counted(numbers.length, "line");
  return html`
    <div class="bar">
      <${Search} label="Search the output" onKeyDown=${press}
        onInput=${(needle) => go(record.lines.findIndex(matching(needle)) + 1)} />
      <span class="muted" id="place-in-log">${place}${!isCaughtUp && "…"}</span>
      <${RunChoice} record=${record} />
      <${Chip} name="host" label="Host" />
      <div class="buttons">
        ${failures.length > 0 && html`
          <button data-key="failure" title="Keys: f and F" onClick=${() => next(failures, failure)}>
            ${failure ? "Next" : "First"} failure <span class="muted">${failure
              ? among(failures)
              : count(failures.length)}</span>
          </button>
        `}
        <${Taking} source=${source} name=${name} />
      </div>
    </div>
    ${record.isFull && html`<p class="notice">The page shows no more than this. The download has all of it.</p>`}
    <${Log} lines=${record.lines} numbers=${numbers} current=${current} jump=${jump} pattern=${pattern} />
  `;
}
