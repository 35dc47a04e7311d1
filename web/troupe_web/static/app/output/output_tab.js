// A Job's Output tab: the toolbar that searches, filters, copies and downloads the output, above the lines themselves.

import { count, pluralize } from "../format.js";
import { html, useMemo, useState } from "../html.js";
import { openDialog } from "../parts/dialog.js";
import { useKeys } from "../parts/keys.js";
import { FilterChip, Search } from "../parts/widgets.js";
import { route, setQuery } from "../route.js";
import { Log } from "./log.js";
import { fetchWholeText } from "./fetch_output.js";
import { filterOf } from "./record.js";
import { RunChoice } from "./run_choice.js";
import { matcherFor, patternFor } from "./search.js";

// Returns the numbers of the lines that pass a test. The output can be huge, so each render tests only the new lines
// and appends to the same array.
function useLineNumbers(record, passes, dependencies) {
  const state = useMemo(() => ({ numbers: [], seen: 0 }), dependencies);
  while (state.seen < record.lines.length) {
    if (passes(record.lines[state.seen], state.seen++)) state.numbers.push(state.seen);
  }
  return state.numbers;
}

function ExportButtons({ source, name }) {
  const { query } = route.get();
  const chosen = ["slice", "attempt", "host"].filter((one) => query[one]).map((one) => `-${one}-${query[one]}`);
  const [message, setMessage] = useState({});
  const withProgress = (action, work, done) => async () => {
    if (message[action] === "Reading…") return;
    setMessage({ [action]: "Reading…" });
    try {
      await work();
      setMessage({ [action]: done });
      setTimeout(() => setMessage((last) => last[action] === done ? { ...last, [action]: undefined } : last), 2000);
    } catch (error) {
      setMessage({});
      openDialog({ title: `Cannot ${action} the output`, text: error.message });
    }
  };
  // The clipboard gets a promise, not the fetched text, because browsers allow a write only right after the click.
  const copy = () => navigator.clipboard.write([new ClipboardItem({ "text/plain": fetchWholeText(source, query) })]);
  async function download() {
    const href = URL.createObjectURL(await fetchWholeText(source, query));
    Object.assign(document.createElement("a"), { href, download: `${name}${chosen.join("")}.log` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return html`
    <button data-key="copy" onClick=${withProgress("copy", copy, "Copied")}>${message.copy ?? "Copy all"}</button>
    <button data-key="download" onClick=${withProgress("download", download)}>${message.download ?? "Download"}</button>
  `;
}

// Moves the current line among the shown lines, the search's matches or the failures, and binds the keys for that.
// `failure` is the current line if the user got there by stepping through the failures.
function useLineNavigation(current, { numbers, matches, failures }, setJump) {
  // A search may land on a failure. "First failure" must then still start from the top.
  const [visited, setVisited] = useState(route.get().query.search ? null : current);
  const failure = visited === current && failures.includes(current) ? current : null;
  function go(line, among) {
    if (!line) return;
    setVisited(among === failures ? line : null);
    setQuery({ line });
    setJump((jump) => jump + 1);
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
  return { failure, go, next, previous };
}

export function OutputTab({ record, isCaughtUp, source, name }) {
  const { query } = route.get();
  const [jump, setJump] = useState(0);
  const [current, passes] = [Number(query.line) || null, filterOf(query)];
  const filters = [query.slice, query.attempt, query.host, record.batchCounts.get(query.host)];
  const pattern = useMemo(() => patternFor(query.search), [query.search]);
  const numbers = useLineNumbers(record, passes, filters);
  function matching(searchText) {
    const isMatch = matcherFor(searchText, record.lines);
    return (line, index) => passes(line) && isMatch(index);
  }
  const matches = useLineNumbers(record, matching(query.search), [pattern, ...filters]);
  const failures = [...new Set(record.failures.filter(passes).map((one) => one.line))].sort((a, b) => a - b);
  const { failure, go, next, previous } = useLineNavigation(current, { numbers, matches, failures }, setJump);

  function press(event) {
    if (event.key === "Enter") (event.shiftKey ? previous : next)(matches);
    if (event.key !== "Escape") return;
    event.preventDefault();
    document.querySelector(".log").focus();
  }

  const rankIn = (list) => list.includes(current) && `${count(list.indexOf(current) + 1)} of ${count(list.length)}`;
  const position = pattern ? rankIn(matches) || `${count(matches.length)} found` : pluralize(numbers.length, "line");
  return html`
    <div class="bar">
      <${Search} label="Search the output" onKeyDown=${press}
        onInput=${(searchText) => go(record.lines.findIndex(matching(searchText)) + 1)} />
      <span class="muted" id="log-position">${position}${!isCaughtUp && "…"}</span>
      <${RunChoice} record=${record} />
      <${FilterChip} name="host" label="Host" />
      <div class="buttons">
        ${failures.length > 0 && html`
          <button data-key="failure" title="Keys: f and F" onClick=${() => next(failures, failure)}>
            ${failure ? "Next" : "First"} failure <span class="muted">${failure
              ? rankIn(failures)
              : count(failures.length)}</span>
          </button>
        `}
        <${ExportButtons} source=${source} name=${name} />
      </div>
    </div>
    ${record.isFull && html`<p class="notice">The page shows no more than this. The download has all of it.</p>`}
    <${Log} lines=${record.lines} numbers=${numbers} current=${current} jump=${jump} pattern=${pattern} />
  `;
}
