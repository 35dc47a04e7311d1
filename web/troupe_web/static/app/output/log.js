// The lines. The browser wraps them, and only the blocks near the screen are in the page.

import { Component, html, useLayoutEffect, useMemo, useRef, useState } from "../html.js";
import { recall, remember } from "../place.js";
import { choose, here } from "../route.js";
import { pieces } from "./ansi.js";
import { cssColours } from "./colours.js";
import { labelOf, shownText } from "./search.js";

const BLOCK_LINES = 60;
const LINE_PIXELS = 18;
const CHARACTER_PIXELS = 7.5;
const FONTS = ["bold", "faint", "italic", "underline"];

// A match may span pieces of several colours.
function marked(text, offset, matches) {
  const parts = [];
  let done = 0;
  for (const match of matches) {
    const [from, to] = [
      Math.max(match.index - offset, done),
      Math.min(match.index + match[0].length - offset, text.length),
    ];
    if (from >= to) continue;
    parts.push(text.slice(done, from), html`<mark>${text.slice(from, to)}</mark>`);
    done = to;
  }
  return [...parts, text.slice(done)];
}

// `offset` is where `raw` begins in the text in which the matches were found.
export function coloured(raw, matches = [], offset = 0) {
  return pieces(raw).map((piece) => {
    const content = matches.length ? marked(piece.text, offset, matches) : piece.text;
    const style = cssColours(piece);
    // Fading would take away the contrast that a background needs.
    const names = FONTS.filter((name) => piece[name] && !(name === "faint" && style?.background)).join(" ");
    offset += piece.text.length;
    return names || style ? html`<span class=${names} style=${style}>${content}</span>` : content;
  });
}

class Block extends Component {
  state = { isNear: false };
  #element = null;
  #height = null;

  #attach = (element) => {
    if (element) this.props.watcher.watch(element, this.#see);
    else this.props.watcher.forget(this.#element);
    this.#element = element;
  };

  #see = (isNear) => {
    const { anchorNode, focusNode } = getSelection();
    // To take out one of its ends would drop the selection.
    if (!isNear && (this.#element.contains(anchorNode) || this.#element.contains(focusNode))) return;
    if (!isNear && this.#element.firstChild) this.#height = this.#element.offsetHeight;
    this.setState({ isNear });
  };

  shouldComponentUpdate(props, state) {
    const isSame = (name) => props[name] === this.props[name];
    const isShown = state.isNear || props.isHeld;
    return state.isNear !== this.state.isNear || !["size", "isHeld", "columns", "numbers"].every(isSame) || isShown;
  }

  #estimate({ lines, numbers, from, size, columns }) {
    const rows = (number) => Math.ceil(lines[number - 1].text.length / columns) || 1;
    return numbers.slice(from, from + size).reduce((sum, number) => sum + rows(number), 0) * LINE_PIXELS;
  }

  render(props, { isNear }) {
    const { lines, numbers, from, size, isHeld, current, pattern } = props;
    if (!isNear && !isHeld) {
      return html`<div ref=${this.#attach} style=${{ height: `${this.#height ?? this.#estimate(props)}px` }} />`;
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
    const [label, matches] = [labelOf(line), pattern ? [...shownText(line).matchAll(pattern)] : []];
    return html`
      <div class=${isCurrent ? "line current" : "line"} data-line=${number}>
        <a href="${address}&line=${number}" tabindex="-1" aria-hidden="true" draggable=${false} data-line=${number} />
        ${label && html`<span class="muted">${marked(label, 0, matches)}</span>`}
        ${coloured(line.raw, matches, label.length)}
      </div>
    `;
  }
}

function watcherOf(root) {
  const listeners = new Map();
  const observer = new IntersectionObserver(
    (entries) => entries.forEach((entry) => listeners.get(entry.target)?.(entry.isIntersecting)),
    { root, rootMargin: "700px 0px" },
  );
  return {
    watch: (element, listener) => observer.observe(element, listeners.set(element, listener)),
    forget: (element) => element && observer.unobserve(element, listeners.delete(element)),
  };
}

// From the lines themselves, since most of those between the two ends are not in the page.
function selectedText(scroller, lines, numbers) {
  const range = getSelection().getRangeAt(0);
  if (!scroller.contains(range.commonAncestorContainer)) return null;
  function endOf(node, offset, otherwise) {
    const element = (node.closest ? node : node.parentElement).closest(".line");
    if (!element) return otherwise(node.closest?.(".lines > div") && [...node.querySelectorAll(".line")], offset);
    const before = new Range();
    before.setStart(element, 0);
    before.setEnd(node, offset);
    return [Number(element.dataset.line), before.toString().length];
  }
  const beside = (fallback) => (block, offset) =>
    block?.length ? [Number((block[offset] ?? block.at(-1)).dataset.line), block[offset] ? 0 : Infinity] : fallback;
  const [first, from] = endOf(range.startContainer, range.startOffset, beside([0, 0]));
  const [last, to] = endOf(range.endContainer, range.endOffset, beside([Infinity, Infinity]));
  return numbers.filter((number) => number >= first && number <= last).map((number) => {
    const text = shownText(lines[number - 1]);
    return text.slice(number === first ? from : 0, number === last ? to : Infinity);
  }).join("\n");
}

// `numbers` are the lines to show. `jump` changes when `current` is to be brought into view again.
export function Log({ lines, numbers, current, jump, pattern }) {
  const scroller = useRef();
  const [{ watcher, columns }, setLayout] = useState({});
  // A line to scroll to as soon as it is there, and how; without one, the end is followed.
  const [goal, setGoal] = useState(() => recall("log") ?? (current ? { line: current } : {}));
  const { current: state } = useRef({ lastTop: 0, current, jump });
  const isFollowing = !goal.line && !goal.isFree;

  useLayoutEffect(() => {
    const element = scroller.current;
    const watcher = watcherOf(element);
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

  useLayoutEffect(() => {
    const element = scroller.current;
    state.isFollowing = isFollowing;
    if (jump !== state.jump) state.clicked = null;
    if (current && (current !== state.current || jump !== state.jump)) setGoal({ line: current });
    Object.assign(state, { current, jump });
    if (isFollowing) element.scrollTop = element.scrollHeight;
    const line = goal.line && goal !== state.reached && element.querySelector(`.line[data-line="${numbers[place]}"]`);
    if (line) {
      const box = (line.querySelector("mark") ?? line).getBoundingClientRect();
      const top = box.top - element.getBoundingClientRect().top;
      if (goal.isAtTop) element.scrollTop += top;
      else if (goal.line !== state.clicked && (top < 0 || top > element.clientHeight * 0.6)) {
        element.scrollTop += top - element.clientHeight / 3;
      }
      if (!goal.isAtTop) element.scrollIntoView({ block: "nearest" });
      state.reached = goal;
    }
    if (line || isFollowing) state.lastTop = element.scrollTop;
  });

  function notePlace() {
    const element = scroller.current;
    const { left, top } = element?.getBoundingClientRect() ?? {};
    const inSight = (line) => line.getBoundingClientRect().bottom > top + LINE_PIXELS / 2;
    const line = left !== undefined && [...element.querySelectorAll(".line")].find(inSight);
    if (line) remember("log", state.isFollowing ? {} : { line: Number(line.dataset.line), isAtTop: true });
  }

  function scrolled() {
    // A scroll is told with the next frame, even if its element has left the page by then.
    if (!scroller.current) return;
    const { scrollTop, scrollHeight, clientHeight } = scroller.current;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < LINE_PIXELS / 2;
    if (isFollowing && !isAtEnd && scrollTop < state.lastTop) {
      state.isFollowing = false;
      setGoal({ isFree: true });
    } else if (!isFollowing && isAtEnd && scrollTop > state.lastTop && getSelection().isCollapsed) setGoal({});
    state.lastTop = scrollTop;
    clearTimeout(state.noting);
    state.noting = setTimeout(notePlace, 100);
  }

  useLayoutEffect(() => {
    function copy(event) {
      const text = !getSelection().isCollapsed && selectedText(scroller.current, lines, numbers);
      if (!text) return;
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    }
    function press(event) {
      if (event.target.closest("input, select, textarea, dialog")) return;
      if (event.key === "End") setGoal({});
      else if (event.key === "Home") setGoal({ line: numbers[0], isAtTop: true });
      else if (event.key === "a" && (event.ctrlKey || event.metaKey) && event.target === scroller.current) {
        getSelection().selectAllChildren(scroller.current.firstChild);
      } else return;
      event.preventDefault();
    }
    const leaving = new AbortController();
    document.addEventListener("copy", copy, leaving);
    document.addEventListener("keydown", press, leaving);
    // Either may lead to another tab before the place of the last scroll has been noted.
    const noteAtOnce = () => state.noting && notePlace();
    for (const name of ["click", "keydown"]) {
      addEventListener(name, noteAtOnce, { signal: leaving.signal, capture: true });
    }
    return () => leaving.abort();
  });

  function clicked(event) {
    if (!event.target.matches(".line > a") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    choose({ line: state.clicked = Number(event.target.dataset.line) });
  }

  // The blocks round the goal are drawn at once, or their true heights would move it after the scroll.
  const place = useMemo(
    () => isFollowing ? numbers.length - 1 : goal.line ? numbers.findIndex((number) => number >= goal.line) : -1,
    [goal, numbers, numbers.length],
  );
  const held = place < 0 ? NaN : Math.floor(place / BLOCK_LINES);
  const common = { watcher, columns, lines, numbers, current, pattern, address: here({ line: null, search: null }) };
  const blocks = Array.from({ length: watcher ? Math.ceil(numbers.length / BLOCK_LINES) : 0 }, (_, number) => {
    const [from, isHeld] = [number * BLOCK_LINES, Math.abs(number - held) <= 1];
    return html`<${Block} key=${number} ...${common} from=${from} size=${
      Math.min(numbers.length - from, BLOCK_LINES)
    } isHeld=${isHeld} />`;
  });
  return html`
    <div class="viewport card">
      <div ref=${scroller} class="log" role="region" aria-label="Output" tabindex="0" onScroll=${scrolled} onClick=${clicked}>
        <div class="lines">${blocks}</div>
      </div>
      ${!isFollowing &&
        html`<button class="to-end" title="Key: End" onClick=${() => setGoal({})}>↓ To the end</button>`}
    </div>
  `;
}
