// Every host by every task. Only the cells in sight are in the page.

import { counted, precisely } from "../format.js";
import { Component, html, useLayoutEffect, useMemo, useRef, useState } from "../html.js";
import { Search, Toggle, toneOf } from "../parts/widgets.js";
import { recall, remember } from "../place.js";
import { route } from "../route.js";
import { hostsOf, resultName, tasksOf } from "./results.js";
import { RunChoice } from "./run_choice.js";
import { inOutput, searched, worstFirst } from "./tables.js";

// As in the stylesheet.
const [CELL, HEADING, NAMES] = [24, 150, 150];
// The drawn part moves in steps of so many cells, so that most frames of a scroll draw nothing.
const STEP = 4;
const SIGNS = {
  ok: "✓",
  changed: "●",
  failed: "✕",
  unreachable: "⊘",
  interrupted: "■",
  running: "…",
  rescued: "r",
  ignored: "i",
  skipped: "–",
};
const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-20, 0],
  PageDown: [20, 0],
};
const within = (number, size) => Math.min(Math.max(number, 0), size - 1);

// The latest result comes first, and those of earlier attempts after it.
function described(host, task, isCheck) {
  const own = task.history.filter((one) => one.host === host).reverse();
  const words = ({ result, seconds, attempt }) =>
    resultName(result, isCheck) + (seconds ? ` in ${precisely(seconds)}` : "") +
    (own.length > 1 ? ` (attempt ${attempt})` : "");
  return `${host} · ${task.title}: ${own.map(words).join(", ") || "not run"}`;
}

class HostRow extends Component {
  shouldComponentUpdate(props) {
    return Object.keys(props).some((name) => props[name] !== this.props[name]);
  }

  render({ host, result, row, tasks, from, to, cursor, isCheck }) {
    const cell = (task, column) => {
      const { result } = task.results.get(host) ?? {};
      const names = `${toneOf(result)} ${result ? "" : "none"} ${column === cursor ? "cursor" : ""}`;
      return html`<div key=${column} role="gridcell" class=${names} data-column=${column} aria-label=${
        resultName(result, isCheck)
      }>${SIGNS[result]}</div>`;
    };
    return html`
      <div role="row" data-row=${row} aria-rowindex=${row + 2} style=${{ top: `${HEADING + row * CELL}px` }}>
        <div role="rowheader" class=${result === "ok" ? "" : toneOf(result)} title=${host} style=${{
          marginRight: `${from * CELL}px`,
        }}>${host}</div>
        ${tasks.slice(from, to).map((task, place) => cell(task, from + place))}
      </div>
    `;
  }
}

export function MatrixTab({ record, hosts, isCheck }) {
  const { query } = route.get();
  const scroller = useRef();
  const [[top, left, height, width], setSight] = useState([0, 0, 0, 0]);
  const [cursor, setCursor] = useState(() => recall("cell"));
  const [pointed, point] = useState(null);
  const inputs = [record.version, hosts, query.slice, query.attempt];
  const tasks = useMemo(() => {
    const isNotable = ({ result }) => !["ok", "skipped"].includes(result);
    return tasksOf(record, hosts, query).filter((task) => !query.notable || task.history.some(isNotable));
  }, [...inputs, query.notable]);
  const rows = useMemo(
    () => worstFirst(searched(hostsOf(record, hosts, query), (row) => [row.host, row.result])),
    [...inputs, query.search],
  );

  function measure() {
    const { scrollTop, scrollLeft, clientHeight, clientWidth } = scroller.current;
    const sight = [scrollTop, scrollLeft, clientHeight, clientWidth].map((pixels) =>
      STEP * Math.floor(pixels / CELL / STEP)
    );
    setSight((last) => last.join() === sight.join() ? last : sight);
  }
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => scroller.current && measure());
    observer.observe(scroller.current);
    return () => observer.disconnect();
  }, []);
  // Until the user moves it, since rows and columns may still be coming.
  const goal = useRef(recall("matrix"));
  useLayoutEffect(() => void (goal.current && scroller.current.scrollTo(...goal.current)), [rows.length, tasks.length]);
  const release = () => goal.current = null;
  function scrolled() {
    if (!scroller.current) return;
    measure();
    if (!goal.current) remember("matrix", [scroller.current.scrollLeft, scroller.current.scrollTop]);
  }

  function open([row, column]) {
    const { line } = tasks[column]?.results.get(rows[row]?.host) ?? {};
    remember("cell", [row, column]);
    if (line) location.hash = inOutput({ line });
  }
  function press(event) {
    release();
    if (event.key === "Enter" && cursor) return open(cursor);
    if (!MOVES[event.key]) return;
    event.preventDefault();
    const [down, right] = cursor ? MOVES[event.key] : [0, 0];
    const [row, column] = [
      within((cursor?.[0] ?? top) + down, rows.length),
      within((cursor?.[1] ?? left) + right, tasks.length),
    ];
    const { scrollTop, scrollLeft, clientHeight, clientWidth } = scroller.current;
    const showing = (scroll, place, room) => Math.min(Math.max(scroll, (place + 1) * CELL - room), place * CELL);
    scroller.current.scrollTo(
      showing(scrollLeft, column, clientWidth - NAMES),
      showing(scrollTop, row, clientHeight - HEADING),
    );
    setCursor([row, column]);
    point(null);
  }
  const cellAt = ({ target }) =>
    target.dataset.column ? [Number(target.parentNode.dataset.row), Number(target.dataset.column)] : null;

  const [first, from, to] = [Math.max(top - STEP, 0), Math.max(left - STEP, 0), left + width + 2 * STEP];
  const [row, column] = pointed ?? cursor ?? [];
  const size = { height: `${HEADING + rows.length * CELL}px`, width: `${NAMES + tasks.length * CELL + HEADING}px` };
  return html`
    <div class="bar">
      <${Search} label="Search the hosts" />
      <${RunChoice} record=${record} />
      <${Toggle} name="notable">Only tasks that ${isCheck ? "failed or would change" : "changed or failed"}<//>
      <span class="tally">${Object.entries(SIGNS).map(([result, sign]) =>
        html`
          <span class=${toneOf(result)}>${sign} ${resultName(result, isCheck)}</span>
        `
      )}</span>
    </div>
    <p class="muted caption" role="status">
      ${rows[row] && tasks[column]
        ? described(rows[row].host, tasks[column], isCheck)
        : `${counted(rows.length, "host")} by ${counted(tasks.length, "task")}`}
    </p>
    <div class="viewport card">
      <div ref=${scroller} class="matrix" role="grid" aria-label="Hosts by task" aria-rowcount=${rows.length +
        1} tabindex="0"
        onScroll=${scrolled} onKeyDown=${press} onWheel=${release} onPointerDown=${release}
        onPointerOver=${(event) => point(cellAt(event))} onClick=${(event) => cellAt(event) && open(cellAt(event))}>
        <div style=${size}>
          <div role="row" class="heading" style=${{ paddingLeft: `${NAMES + from * CELL}px` }}>
            ${tasks.slice(from, to).map((task, place) =>
              html`<div key=${from + place} role="columnheader" title=${task.title}><span>${task.title}</span></div>`
            )}
          </div>
          ${rows.slice(first, top + height + STEP).map(({ host, result }, place) =>
            html`
              <${HostRow} key=${host} ...${{ host, result, tasks, from, to, isCheck }} row=${first + place}
                cursor=${cursor?.[0] === first + place ? cursor[1] : null} />
            `
          )}
        </div>
      </div>
    </div>
  `;
}
