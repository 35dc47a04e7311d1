// A Job's Matrix tab: a grid with a row for each host and a column for each task. A cell shows the result, and links to
// its line in the output.
//
// The grid can have millions of cells, so only the visible ones are rendered.

import { pluralize, preciseDuration } from "../format.js";
import { Component, html, useLayoutEffect, useMemo, useRef, useState } from "../html.js";
import { Search, Toggle, toneOf } from "../parts/widgets.js";
import { loadViewState, saveViewState } from "../view_state.js";
import { route } from "../route.js";
import { hostsOf, resultName, tasksOf } from "./results.js";
import { RunChoice } from "./run_choice.js";
import { filterBySearch, linkToOutput, worstFirst } from "./tables.js";

// These are the pixel sizes of a cell, of the row of task names and of the column of host names, as in screens.css.
const [CELL, HEADING, NAMES] = [24, 150, 150];
// The rendered area moves in steps of this many cells, so that most frames of a scroll render nothing.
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
const clamp = (number, size) => Math.min(Math.max(number, 0), size - 1);

// Lists the host's latest result first, and those of earlier attempts after it.
function describeCell(host, task, isCheck) {
  const results = task.history.filter((one) => one.host === host).reverse();
  const describe = ({ result, seconds, attempt }) =>
    resultName(result, isCheck) + (seconds ? ` in ${preciseDuration(seconds)}` : "") +
    (results.length > 1 ? ` (attempt ${attempt})` : "");
  return `${host} · ${task.title}: ${results.map(describe).join(", ") || "not run"}`;
}

const cellAt = ({ target }) =>
  target.dataset.column ? [Number(target.parentNode.dataset.row), Number(target.dataset.column)] : null;
const columnHeader = ({ title }, column) =>
  html`<div key=${column} role="columnheader" title=${title}><span>${title}</span></div>`;

class HostRow extends Component {
  shouldComponentUpdate(props) {
    return Object.keys(props).some((name) => props[name] !== this.props[name]);
  }

  render({ host, result, row, tasks, from, to, cursor, isCheck }) {
    const cell = (task, column) => {
      const { result } = task.results.get(host) ?? {};
      const names = `${toneOf(result)} ${result ? "" : "none"} ${column === cursor ? "cursor" : ""}`;
      const attributes = { class: names, "data-column": column, "aria-label": resultName(result, isCheck) };
      return html`<div key=${column} role="gridcell" ...${attributes}>${SIGNS[result]}</div>`;
    };
    const [tone, gap] = [result === "ok" ? "" : toneOf(result), { marginRight: `${from * CELL}px` }];
    return html`
      <div role="row" data-row=${row} aria-rowindex=${row + 2} style=${{ top: `${HEADING + row * CELL}px` }}>
        <div role="rowheader" class=${tone} title=${host} style=${gap}>${host}</div>
        ${tasks.slice(from, to).map((task, index) => cell(task, from + index))}
      </div>
    `;
  }
}

// Tracks which part of the grid is visible, as [top, left, height, width] in cells, and restores the scroll position.
function useVisibleCells(scroller, rowCount, columnCount) {
  const [visible, setVisible] = useState([0, 0, 0, 0]);
  function measure() {
    const { scrollTop, scrollLeft, clientHeight, clientWidth } = scroller.current;
    const toCells = (pixels) => STEP * Math.floor(pixels / CELL / STEP);
    const next = [scrollTop, scrollLeft, clientHeight, clientWidth].map(toCells);
    setVisible((last) => last.join() === next.join() ? last : next);
  }
  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => scroller.current && measure());
    observer.observe(scroller.current);
    return () => observer.disconnect();
  }, []);
  // Rows and columns may still be arriving, so the saved position is applied again until the user takes over.
  const saved = useRef(loadViewState("matrix"));
  useLayoutEffect(() => void (saved.current && scroller.current.scrollTo(...saved.current)), [rowCount, columnCount]);
  function onScroll() {
    if (!scroller.current) return;
    measure();
    if (!saved.current) saveViewState("matrix", [scroller.current.scrollLeft, scroller.current.scrollTop]);
  }
  return { visible, onScroll, stopRestoring: () => saved.current = null };
}

function scrollToCell(element, row, column) {
  const { scrollTop, scrollLeft, clientHeight, clientWidth } = element;
  const nearest = (scroll, index, room) => Math.min(Math.max(scroll, (index + 1) * CELL - room), index * CELL);
  element.scrollTo(nearest(scrollLeft, column, clientWidth - NAMES), nearest(scrollTop, row, clientHeight - HEADING));
}

// The scrolling grid, below a caption that describes the cell under the pointer or the keyboard's cursor.
function Grid({ rows, tasks, isCheck }) {
  const scroller = useRef();
  const { visible, onScroll, stopRestoring } = useVisibleCells(scroller, rows.length, tasks.length);
  const [top, left, height, width] = visible;
  const [cursor, setCursor] = useState(() => loadViewState("cell"));
  const [hovered, setHovered] = useState(null);

  function openCell([row, column]) {
    const { line } = tasks[column]?.results.get(rows[row]?.host) ?? {};
    saveViewState("cell", [row, column]);
    if (line) location.hash = linkToOutput({ line });
  }
  function onKeyDown(event) {
    stopRestoring();
    if (event.key === "Enter" && cursor) return openCell(cursor);
    if (!MOVES[event.key]) return;
    event.preventDefault();
    const [down, right] = cursor ? MOVES[event.key] : [0, 0];
    const row = clamp((cursor?.[0] ?? top) + down, rows.length);
    const column = clamp((cursor?.[1] ?? left) + right, tasks.length);
    scrollToCell(scroller.current, row, column);
    setCursor([row, column]);
    setHovered(null);
  }
  const onClick = (event) => cellAt(event) && openCell(cellAt(event));

  const [first, from, to] = [Math.max(top - STEP, 0), Math.max(left - STEP, 0), left + width + 2 * STEP];
  const [row, column] = hovered ?? cursor ?? [];
  const size = { height: `${HEADING + rows.length * CELL}px`, width: `${NAMES + tasks.length * CELL + HEADING}px` };
  const caption = rows[row] && tasks[column]
    ? describeCell(rows[row].host, tasks[column], isCheck)
    : `${pluralize(rows.length, "host")} by ${pluralize(tasks.length, "task")}`;
  const hostRow = ({ host, result }, index) => {
    const props = { host, result, tasks, from, to, isCheck, row: first + index };
    return html`<${HostRow} key=${host} ...${props} cursor=${cursor?.[0] === props.row ? cursor[1] : null} />`;
  };
  return html`
    <p class="muted caption" role="status">${caption}</p>
    <div class="viewport card">
      <div ref=${scroller} class="matrix" role="grid" aria-label="Hosts by task" tabindex="0"
        aria-rowcount=${rows.length + 1} onWheel=${stopRestoring} onPointerDown=${stopRestoring}
        ...${{ onScroll, onKeyDown, onClick }} onPointerOver=${(event) => setHovered(cellAt(event))}>
        <div style=${size}>
          <div role="row" class="heading" style=${{ paddingLeft: `${NAMES + from * CELL}px` }}>
            ${tasks.slice(from, to).map((task, index) => columnHeader(task, from + index))}
          </div>
          ${rows.slice(first, top + height + STEP).map(hostRow)}
        </div>
      </div>
    </div>
  `;
}

export function MatrixTab({ record, hosts, isCheck }) {
  const { query } = route.get();
  const inputs = [record.version, hosts, query.slice, query.attempt];
  const tasks = useMemo(() => {
    const isNotable = ({ result }) => !["ok", "skipped"].includes(result);
    return tasksOf(record, hosts, query).filter((task) => !query.notable || task.history.some(isNotable));
  }, [...inputs, query.notable]);
  const rows = useMemo(
    () => worstFirst(filterBySearch(hostsOf(record, hosts, query), (row) => [row.host, row.result])),
    [...inputs, query.search],
  );
  const legend = ([result, sign]) => html`<span class=${toneOf(result)}>${sign} ${resultName(result, isCheck)}</span>`;
  return html`
    <div class="bar">
      <${Search} label="Search the hosts" />
      <${RunChoice} record=${record} />
      <${Toggle} name="notable">Only tasks that ${isCheck ? "failed or would change" : "changed or failed"}<//>
      <span class="tally">${Object.entries(SIGNS).map(legend)}</span>
    </div>
    <${Grid} rows=${rows} tasks=${tasks} isCheck=${isCheck} />
  `;
}
