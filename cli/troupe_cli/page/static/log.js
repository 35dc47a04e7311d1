// The output. Only the rows in sight are in the page, so its length does not matter.

import { h } from "./dom.js";

const ROW_PIXELS = 18;
const GUTTER_COLUMNS = 11;
const SPARE_ROWS = 30;
// Browsers cannot scroll an element much taller than this many rows.
const MAX_ROWS = 900_000;
// deno-lint-ignore no-control-regex
const COLOUR = /\x1b\[([0-9;]*)m/;
// deno-lint-ignore no-control-regex
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f]/g;

function colourOf(codes, current) {
  return codes.split(";").map(Number).reduce(
    (colour, code) => (code === 0 || code === 39 ? "" : /^[39][0-7]$/.test(code) ? `c${code % 10}` : colour),
    current,
  );
}

export class Log {
  lines = []; // {text, colours: [[from, class], ...]}
  firstRows = [0]; // Of each line, once long ones are wrapped; the last entry is the total.
  open = new Map(); // By slice: the line that has not ended yet.
  columns = 120;
  firstFailure = -1;
  current = -1;
  needle = "";
  following = true;

  constructor(signal) {
    this.rows = h("div", { class: "rows" });
    this.spacer = h("div");
    this.element = h(
      "div",
      {
        class: "card panel log",
        tabindex: 0,
        role: "region",
        "aria-label": "Output",
        onscroll: () => this.scrolled(),
      },
      this.spacer,
      this.rows,
    );
    const observer = new ResizeObserver(() => this.resized());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  get isFull() {
    return this.firstRows.at(-1) > MAX_ROWS;
  }

  add(events) {
    let earliest = this.lines.length;
    for (const event of events) {
      const parts = event.stdout.split("\n");
      parts.forEach((part, place) => {
        const ends = place < parts.length - 1;
        if (!part && !ends) return;
        const prefix = event.slice ? `[slice ${event.slice}] ` : "";
        const number = this.open.get(event.slice) ??
          this.lines.push({ text: prefix, colours: [[0, "c0"], [prefix.length, ""]] }) - 1;
        earliest = Math.min(earliest, number);
        this.extend(this.lines[number], part);
        ends ? this.open.delete(event.slice) : this.open.set(event.slice, number);
        if (event.failed && part && this.firstFailure < 0) this.firstFailure = number;
      });
    }
    this.wrap(earliest);
  }

  extend(line, raw) {
    raw.replace(/\r$/, "").split(COLOUR).forEach((piece, place) => {
      if (place % 2) line.colours.push([line.text.length, colourOf(piece, line.colours.at(-1)[1])]);
      else {line.text += piece.replace(CONTROLS, (control) =>
          String.fromCharCode(0x2400 + Math.min(control.charCodeAt(0), 0x21)));}
    });
  }

  wrap(from) {
    this.firstRows.length = from + 1;
    for (let number = from; number < this.lines.length; number++) {
      this.firstRows.push(this.firstRows[number] + (Math.ceil(this.lines[number].text.length / this.columns) || 1));
    }
    this.spacer.style.height = `${Math.min(this.firstRows.at(-1), MAX_ROWS) * ROW_PIXELS}px`;
    if (this.following) this.element.scrollTop = this.element.scrollHeight;
    this.draw();
  }

  resized() {
    if (!this.element.clientWidth) return;
    const canvas = document.createElement("canvas").getContext("2d");
    canvas.font = getComputedStyle(this.element).font;
    this.columns = Math.max(Math.floor(this.element.clientWidth / canvas.measureText("0").width) - GUTTER_COLUMNS, 20);
    this.wrap(0);
  }

  scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    this.following = scrollHeight - scrollTop - clientHeight < ROW_PIXELS;
    this.draw();
  }

  lineAt(row) {
    let [low, high] = [0, this.lines.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      this.firstRows[middle] <= row ? (low = middle) : (high = middle - 1);
    }
    return low;
  }

  draw() {
    const first = Math.max(Math.floor(this.element.scrollTop / ROW_PIXELS) - SPARE_ROWS, 0);
    const last = Math.min(
      first + Math.ceil(this.element.clientHeight / ROW_PIXELS) + 2 * SPARE_ROWS,
      this.firstRows.at(-1),
    );
    const rows = h("div");
    for (let row = first; row < last; row++) {
      const number = this.lineAt(row);
      rows.append(this.row(number, (row - this.firstRows[number]) * this.columns));
    }
    this.rows.style.top = `${first * ROW_PIXELS}px`;
    // Drawing the same again would drop the user's selection.
    if (rows.innerHTML !== this.rows.innerHTML) this.rows.replaceChildren(...rows.childNodes);
  }

  row(number, start) {
    const { text, colours } = this.lines[number];
    const end = start + this.columns;
    const pieces = colours.map(([from, colour], place) => {
      const piece = text.slice(Math.max(from, start), Math.max(Math.min(colours[place + 1]?.[0] ?? end, end), start));
      return piece && h("span", { class: colour }, this.marked(piece));
    });
    return h(
      "div",
      { class: number === this.current ? "row current" : "row", "data-line": start ? "" : number + 1 },
      pieces,
    );
  }

  marked(text) {
    return this.needle ? text.split(this.pattern).map((part, place) => (place % 2 ? h("mark", {}, part) : part)) : text;
  }

  // The numbers of the lines that hold the text, in any case.
  search(needle) {
    this.needle = needle;
    this.pattern = new RegExp(`(${needle.replace(/[^\w\s]/g, "\\$&")})`, "i");
    this.draw();
    const found = [];
    if (needle) this.lines.forEach((line, number) => this.pattern.test(line.text) && found.push(number));
    return found;
  }

  show(number) {
    this.current = number;
    this.following = false;
    const column = this.needle ? Math.max(this.lines[number].text.search(this.pattern), 0) : 0;
    this.element.scrollTop = (this.firstRows[number] + Math.floor(column / this.columns)) * ROW_PIXELS -
      this.element.clientHeight / 3;
    this.draw();
  }
}
