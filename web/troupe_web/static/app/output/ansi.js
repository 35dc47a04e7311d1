// A terminal's colours. Any other control character is shown, and does nothing.

// deno-lint-ignore-file no-control-regex
const STYLING = /\x1b\[([0-9;:]*)m/g;
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f]/g;
const FLAGS = { 1: "bold", 2: "faint", 3: "italic", 4: "underline" };
const UNFLAGS = { 22: ["bold", "faint"], 23: ["italic"], 24: ["underline"] };

const pictured = (text) =>
  text.replace(CONTROLS, (one) => String.fromCharCode(0x2400 + Math.min(one.charCodeAt(0), 0x21)));

export const plain = (raw) => pictured(raw.replace(STYLING, "").replace(/\r$/, ""));

// The first 16 follow the page's theme, as they follow a terminal's.
function numbered(number) {
  if (number < 16) return `var(--ansi-${number % 8})`;
  if (number >= 232) return `rgb(${Array(3).fill(8 + 10 * (number - 232)).join(" ")})`;
  const levels = [36, 6, 1].map((size) => Math.floor((number - 16) / size) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level).join(" ")})`;
}

function styled(before, parameters) {
  let style = { ...before };
  const codes = parameters.replace(/([34]8:2):\d*(:\d+:\d+:\d+)/g, "$1$2").split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    const [tens, units] = [Math.floor(code / 10), code % 10];
    const layer = { 3: "color", 9: "color", 4: "background", 10: "background" }[tens];
    if (code === 0) style = {};
    else if (FLAGS[code]) style[FLAGS[code]] = true;
    else if (UNFLAGS[code]) UNFLAGS[code].forEach((flag) => delete style[flag]);
    else if (layer && units === 9) delete style[layer];
    else if (layer && units < 8) style[layer] = numbered(units);
    else if (layer) {
      style[layer] = codes.shift() === 5 ? numbered(codes.shift()) : `rgb(${codes.splice(0, 3).join(" ")})`;
    }
  }
  return style;
}

// [{text, color, background, bold, ...}], whose texts together are `plain(raw)`.
export function pieces(raw) {
  const [found, parts] = [[], raw.replace(/\r((?:\x1b\[[0-9;:]*m)*)$/, "$1").split(STYLING)];
  let style = {};
  parts.forEach((part, place) => {
    if (place % 2) style = styled(style, part);
    else if (part) found.push({ ...style, text: pictured(part) });
  });
  return found;
}
