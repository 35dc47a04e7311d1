// The scrolling view of a Job's output lines.
//
// An output can have hundreds of thousands of lines, so they are grouped into blocks, and only the blocks near the
// visible area are rendered. The others are empty placeholders of about the right height.

import { Component, html, useLayoutEffect, useMemo, useRef, useState } from "../html.js";
import { loadViewState, saveViewState } from "../view_state.js";
import { linkHere, setQuery } from "../route.js";
import { pieces } from "./ansi.js";
import { cssColours } from "./colours.js";
import { shownText, sliceLabel } from "./search.js";

const BLOCK_LINES = 60;
const LINE_PIXELS = 18;
const CHARACTER_PIXELS = 7.5;
const FONTS = ["bold", "faint", "italic", "underline"];

// Wraps the search's matches in <mark>. `text` is one coloured piece of a line, starting at `offset`, and a match may
// span several pieces.
function highlight(text, offset, matches) {
  const parts = [];
  let done = 0;
  for (const match of matches) {
    const from = Math.max(match.index - offset, done);
    const to = Math.min(match.index + match[0].length - offset, text.length);
    if (from >= to) continue;
    parts.push(text.slice(done, from), html`<mark>${text.slice(from, to)}</mark>`);
    done = to;
  }
  return [...parts, text.slice(done)];
}

// Renders text with ANSI colour codes. `offset` is where `raw` begins in the text in which `matches` were found.
export function renderColoured(raw, matches = [], offset = 0) {
  return pieces(raw).map((piece) => {
    const content = matches.length ? highlight(piece.text, offset, matches) : piece.text;
    const style = cssColours(piece);
    // Faint text on a coloured background would have too little contrast.
    const names = FONTS.filter((name) => piece[name] && !(name === "faint" && style?.background)).join(" ");
    offset += piece.text.length;
    return names || style ? html`<span class=${names} style=${style}>${content}</span>` : content;
  });
}

// A block renders its lines while it is near the visible area or pinned, and a placeholder otherwise.
class Block extends Component {
  state = { isNear: false };
  #element = null;
  #height = null;

  #attach = (element) => {
    if (element) this.props.watcher.watch(element, this.#setNear);
    else this.props.watcher.forget(this.#element);
    this.#element = element;
  };

  #setNear = (isNear) => {
    const { anchorNode, focusNode } = getSelection();
    // A block that holds an end of the selection stays rendered, or the browser would drop the selection.
    if (!isNear && (this.#element.contains(anchorNode) || this.#element.contains(focusNode))) return;
    if (!isNear && this.#element.firstChild) this.#height = this.#element.offsetHeight;
    this.setState({ isNear });
  };

  shouldComponentUpdate(props, state) {
    const isSame = (name) => props[name] === this.props[name];
    const isShown = state.isNear || props.isPinned;
    return state.isNear !== this.state.isNear || !["size", "isPinned", "columns", "numbers"].every(isSame) || isShown;
  }

  #estimateHeight({ lines, numbers, from, size, columns }) {
    const rows = (number) => Math.ceil(lines[number - 1].text.length / columns) || 1;
    return numbers.slice(from, from + size).reduce((sum, number) => sum + rows(number), 0) * LINE_PIXELS;
  }

  render(props, { isNear }) {
    const { lines, numbers, from, size, isPinned, current, pattern } = props;
    if (!isNear && !isPinned) {
      return html`<div ref=${this.#attach} style=${{ height: `${this.#height ?? this.#estimateHeight(props)}px` }} />`;
    }
    return html`
      <div ref=${this.#attach}>
        ${numbers.slice(from, from + size).map((number) =>
          html`
            <${Line} key=${number} number=${number} line=${lines[number - 1]} raw=${lines[number - 1].raw}
              isCurrent=${number === current} pattern=${pattern} address=${props.address} />
          `
        )}
      </div>
    `;
  }
}

class Line extends Component {
  shouldComponentUpdate(props) {
    return ["raw", "isCurrent", "pattern", "address"].some((name) => props[name] !== this.props[name]);
  }

  render({ number, line, isCurrent, pattern, address }) {
    const [label, matches] = [sliceLabel(line), pattern ? [...shownText(line).matchAll(pattern)] : []];
    return html`
      <div class=${isCurrent ? "line current" : "line"} data-line=${number}>
        <a href="${address}&line=${number}" tabindex="-1" aria-hidden="true" draggable=${false} data-line=${number} />
        ${label && html`<span class="muted">${highlight(label, 0, matches)}</span>`}
        ${renderColoured(line.raw, matches, label.length)}
      </div>
    `;
  }
}

// Tells each watched block when it comes near the visible part of `root`, and when it leaves.
function createVisibilityWatcher(root) {
  const listeners = new Map();
  const notify = (entries) => entries.forEach((entry) => listeners.get(entry.target)?.(entry.isIntersecting));
  const observer = new IntersectionObserver(notify, { root, rootMargin: "700px 0px" });
  return {
    watch: (element, listener) => observer.observe(element, listeners.set(element, listener)),
    forget: (element) => element && observer.unobserve(element, listeners.delete(element)),
  };
}

// Builds the selected text from `lines`, because most lines between the selection's two ends may not be rendered.
function selectedText(scroller, lines, numbers) {
  const range = getSelection().getRangeAt(0);
  if (!scroller.contains(range.commonAncestorContainer)) return null;
  // Returns [line number, character offset] for one end of the selection.
  function endOf(node, offset, otherwise) {
    const element = (node.closest ? node : node.parentElement).closest(".line");
    if (!element) return otherwise(node.closest?.(".lines > div") && [...node.querySelectorAll(".line")], offset);
    const before = new Range();
    before.setStart(element, 0);
    before.setEnd(node, offset);
    return [Number(element.dataset.line), before.toString().length];
  }
  const atBlockEdge = (fallback) => (block, offset) =>
    block?.length ? [Number((block[offset] ?? block.at(-1)).dataset.line), block[offset] ? 0 : Infinity] : fallback;
  const [first, from] = endOf(range.startContainer, range.startOffset, atBlockEdge([0, 0]));
  const [last, to] = endOf(range.endContainer, range.endOffset, atBlockEdge([Infinity, Infinity]));
  return numbers.filter((number) => number >= first && number <= last).map((number) => {
    const text = shownText(lines[number - 1]);
    return text.slice(number === first ? from : 0, number === last ? to : Infinity);
  }).join("\n");
}

function saveScrollPosition(element, isFollowing) {
  if (!element) return;
  const { top } = element.getBoundingClientRect();
  const isVisible = (line) => line.getBoundingClientRect().bottom > top + LINE_PIXELS / 2;
  const line = [...element.querySelectorAll(".line")].find(isVisible);
  if (line) saveViewState("log", isFollowing ? {} : { line: Number(line.dataset.line), isAtTop: true });
}

// Returns the visibility watcher for the blocks, and how many characters fit in a row. While the log follows the end
// of the output, this also keeps it there whenever the window or the content changes size.
function useLayout(scroller, state) {
  const [layout, setLayout] = useState({});
  useLayoutEffect(() => {
    const element = scroller.current;
    const watcher = createVisibilityWatcher(element);
    const observer = new ResizeObserver(() => {
      setLayout((last) => {
        const columns = Math.max(Math.floor(element.clientWidth / CHARACTER_PIXELS) - 9, 20);
        return columns === last.columns ? last : { watcher, columns };
      });
      if (state.isFollowing) element.scrollTop = element.scrollHeight;
    });
    observer.observe(element);
    observer.observe(element.firstChild);
    return () => observer.disconnect();
  }, []);
  return layout;
}

// Decides where the log is scrolled to. The target is one of:
// - {}: follow the end of the output.
// - {line, isAtTop}: scroll to that line as soon as it has been rendered.
// - {isFree: true}: stay where the user has scrolled.
function useScrollTarget(scroller, state, { numbers, current, jump }) {
  const [target, setTarget] = useState(() => loadViewState("log") ?? (current ? { line: current } : {}));
  const isFollowing = !target.line && !target.isFree;
  const targetIndex = useMemo(
    () => isFollowing ? numbers.length - 1 : target.line ? numbers.findIndex((number) => number >= target.line) : -1,
    [target, numbers, numbers.length],
  );

  useLayoutEffect(() => {
    const element = scroller.current;
    state.isFollowing = isFollowing;
    if (jump !== state.jump) state.clicked = null;
    if (current && (current !== state.current || jump !== state.jump)) setTarget({ line: current });
    Object.assign(state, { current, jump });
    if (isFollowing) element.scrollTop = element.scrollHeight;
    const isPending = target.line && target !== state.reached;
    const line = isPending && element.querySelector(`.line[data-line="${numbers[targetIndex]}"]`);
    if (line) {
      const box = (line.querySelector("mark") ?? line).getBoundingClientRect();
      const top = box.top - element.getBoundingClientRect().top;
      if (target.isAtTop) element.scrollTop += top;
      else if (target.line !== state.clicked && (top < 0 || top > element.clientHeight * 0.6)) {
        element.scrollTop += top - element.clientHeight / 3;
      }
      if (!target.isAtTop) element.scrollIntoView({ block: "nearest" });
      state.reached = target;
    }
    if (line || isFollowing) state.lastTop = element.scrollTop;
  });

  // Scrolling up stops following the output, and scrolling down to the end follows it again.
  function onScroll() {
    // A scroll event fires with the next frame, even if the element has been removed by then.
    if (!scroller.current) return;
    const { scrollTop, scrollHeight, clientHeight } = scroller.current;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < LINE_PIXELS / 2;
    if (isFollowing && !isAtEnd && scrollTop < state.lastTop) {
      state.isFollowing = false;
      setTarget({ isFree: true });
    } else if (!isFollowing && isAtEnd && scrollTop > state.lastTop && getSelection().isCollapsed) setTarget({});
    state.lastTop = scrollTop;
    clearTimeout(state.saveTimer);
    state.saveTimer = setTimeout(() => saveScrollPosition(scroller.current, state.isFollowing), 100);
  }
  return { isFollowing, targetIndex, setTarget, onScroll };
}

// Handles copying, Home, End and "select all", which the browser would apply only to the lines that are rendered.
function useDocumentEvents(scroller, state, { lines, numbers, setTarget }) {
  useLayoutEffect(() => {
    function onCopy(event) {
      const text = !getSelection().isCollapsed && selectedText(scroller.current, lines, numbers);
      if (!text) return;
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    }
    function onKeyDown(event) {
      if (event.target.closest("input, select, textarea, dialog")) return;
      if (event.key === "End") setTarget({});
      else if (event.key === "Home") setTarget({ line: numbers[0], isAtTop: true });
      else if (event.key === "a" && (event.ctrlKey || event.metaKey) && event.target === scroller.current) {
        getSelection().selectAllChildren(scroller.current.firstChild);
      } else return;
      event.preventDefault();
    }
    const cleanup = new AbortController(), { signal } = cleanup;
    document.addEventListener("copy", onCopy, { signal });
    document.addEventListener("keydown", onKeyDown, { signal });
    // A click or a key may open another tab before the timer has saved the position of the last scroll.
    const saveNow = () => state.saveTimer && saveScrollPosition(scroller.current, state.isFollowing);
    for (const name of ["click", "keydown"]) addEventListener(name, saveNow, { signal, capture: true });
    return () => cleanup.abort();
  });
}

// `numbers` are the numbers, from 1, of the `lines` to show. `current` is the highlighted one, and each change of
// `jump` scrolls to it again. Matches of `pattern` are marked.
export function Log(props) {
  const { lines, numbers, current, jump, pattern } = props;
  const scroller = useRef();
  // The hooks share these values, which change between renders and must not cause one.
  const { current: state } = useRef({ lastTop: 0, current, jump });
  const { watcher, columns } = useLayout(scroller, state);
  const { isFollowing, targetIndex, setTarget, onScroll } = useScrollTarget(scroller, state, props);
  useDocumentEvents(scroller, state, { lines, numbers, setTarget });

  // A click on a line's number highlights the line, and leaves the scroll position alone.
  function onClick(event) {
    if (!event.target.matches(".line > a") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    setQuery({ line: state.clicked = Number(event.target.dataset.line) });
  }

  // The blocks around the target are rendered at once. Otherwise their real heights would move it after the scroll.
  const targetBlock = targetIndex < 0 ? NaN : Math.floor(targetIndex / BLOCK_LINES);
  const address = linkHere({ line: null, search: null });
  const common = { watcher, columns, lines, numbers, current, pattern, address };
  const blocks = Array.from({ length: watcher ? Math.ceil(numbers.length / BLOCK_LINES) : 0 }, (_, number) => {
    const [from, isPinned] = [number * BLOCK_LINES, Math.abs(number - targetBlock) <= 1];
    const size = Math.min(numbers.length - from, BLOCK_LINES);
    return html`<${Block} key=${number} ...${common} from=${from} size=${size} isPinned=${isPinned} />`;
  });
  return html`
    <div class="viewport card">
      <div ref=${scroller} class="log" role="region" aria-label="Output" tabindex="0" onScroll=${onScroll} onClick=${onClick}>
        <div class="lines">${blocks}</div>
      </div>
      ${!isFollowing &&
        html`<button class="to-end" title="Key: End" onClick=${() => setTarget({})}>↓ To the end</button>`}
    </div>
  `;
}
