// A terminal's colour codes. Any other control or invisible character is shown, and does nothing.

// deno-lint-ignore-file no-control-regex
// With their colours, grep and gcc send "erase to the end of the line", and tput sends "use ASCII".
const STYLING = /\x1b(?:\[([0-9;:]*)m|\[0?K|\(B)/g;
const LINE_END = new RegExp(`\\r(?=(?:${STYLING.source})*(?:\\n|$))`, "g");
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f]/g;
const INVISIBLE = /[\x80-\x9f\u2028\u2029\ufff9-\ufffb\p{Default_Ignorable_Code_Point}]/u;
// Emoji, and scripts such as Persian and Devanagari, are spelled with joiners and variation selectors.
const SPELLING = [
  /(?<=\p{Extended_Pictographic})[\ufe0e\ufe0f]|(?<=[\d#*])\ufe0f(?=\u20e3)/u,
  /(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}]\ufe0f?)\u200d(?=\p{Extended_Pictographic})/u,
  /(?<=[\u0620-\u06ff\u0900-\u0dff])[\u200c\u200d](?=[\u0620-\u06ff\u0900-\u0dff])/u,
];
const HIDDEN = new RegExp(`(?=${INVISIBLE.source})(?!${SPELLING.map((one) => one.source).join("|")}).`, "gsu");
const FLAGS = { 1: "bold", 2: "faint", 3: "italic", 4: "underline", 7: "inverse" };
const UNFLAGS = { 22: ["bold", "faint"], 23: ["italic"], 24: ["underline"], 27: ["inverse"] };
const LAYERS = { 3: "color", 9: "color", 4: "background", 10: "background" };
const UNDERLINE_COLOUR = 58;

const pictured = (text) =>
  text.replace(CONTROLS, (one) => String.fromCharCode(0x2400 + Math.min(one.charCodeAt(0), 0x21)))
    .replace(HIDDEN, (one) => `<U+${one.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}>`);

export const plain = (raw) => /[^\n -~]/.test(raw) ? pictured(raw.replace(LINE_END, "").replace(STYLING, "")) : raw;

// A colour is {basic: 0 to 7}, which follows the page's theme, or {rgb}.
function numbered(number) {
  if (number < 16) return { basic: number % 8 };
  if (number >= 232) return { rgb: Array(3).fill(8 + 10 * (number - 232)) };
  const levels = [36, 6, 1].map((size) => Math.floor((number - 16) / size) % 6);
  return { rgb: levels.map((level) => level && 55 + 40 * level) };
}

function takeColour(codes) {
  const kind = codes.shift();
  const take = () => Math.min(codes.shift() ?? 0, 255);
  return kind === 5 ? numbered(take()) : { rgb: [take(), take(), take()] };
}

function styled(before, parameters) {
  let style = { ...before };
  const codes = parameters.replace(/([345]8:2):\d*(:\d+:\d+:\d+)/g, "$1$2").split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    const [layer, units] = [LAYERS[Math.floor(code / 10)], code % 10];
    if (code === 0) style = {};
    else if (FLAGS[code]) style[FLAGS[code]] = true;
    else if (UNFLAGS[code]) UNFLAGS[code].forEach((flag) => delete style[flag]);
    else if (code === UNDERLINE_COLOUR) takeColour(codes);
    else if (layer && units === 9) delete style[layer];
    else if (layer) style[layer] = units < 8 ? numbered(units) : takeColour(codes);
  }
  return style;
}

// [{text, color, background, bold, ...}], whose texts together are `plain(raw)`.
export function pieces(raw) {
  const found = [];
  let style = {};
  raw.replace(LINE_END, "").split(STYLING).forEach((part, place) => {
    if (place % 2) style = part === undefined ? style : styled(style, part);
    else if (part) found.push({ ...style, text: pictured(part) });
  });
  return found;
}
