// Parses the ANSI colour codes in Ansible's output.
//
// Output comes from playbooks and hosts, so it could use other control characters or invisible Unicode to hide or
// reorder text. Those are replaced with visible symbols.

// deno-lint-ignore-file no-control-regex
// Besides colour codes, this matches two harmless codes that come with them: "erase to the end of the line" from grep
// and gcc, and "use ASCII" from tput.
const STYLE_CODE = /\x1b(?:\[([0-9;:]*)m|\[0?K|\(B)/g;
const LINE_END = new RegExp(`\\r(?=(?:${STYLE_CODE.source})*(?:\\n|$))`, "g");
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f]/g;
const INVISIBLE = /[\x80-\x9f\u2028\u2029\ufff9-\ufffb\p{Default_Ignorable_Code_Point}]/u;
// These invisible characters are kept, because emoji and scripts such as Persian and Devanagari are spelled with them.
const PART_OF_SPELLING = [
  /(?<=\p{Extended_Pictographic})[\ufe0e\ufe0f]|(?<=[\d#*])\ufe0f(?=\u20e3)/u,
  /(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}]\ufe0f?)\u200d(?=\p{Extended_Pictographic})/u,
  /(?<=[\u0620-\u06ff\u0900-\u0dff])[\u200c\u200d](?=[\u0620-\u06ff\u0900-\u0dff])/u,
];
const SPELLING_SOURCE = PART_OF_SPELLING.map((pattern) => pattern.source).join("|");
const HIDDEN = new RegExp(`(?=${INVISIBLE.source})(?!${SPELLING_SOURCE}).`, "gsu");
const FLAGS = { 1: "bold", 2: "faint", 3: "italic", 4: "underline", 7: "inverse" };
const FLAG_RESETS = { 22: ["bold", "faint"], 23: ["italic"], 24: ["underline"], 27: ["inverse"] };
// The tens of a code say what it colours: 3x and 9x the text, 4x and 10x the background.
const LAYERS = { 3: "color", 9: "color", 4: "background", 10: "background" };
const UNDERLINE_COLOUR = 58;

const makeVisible = (text) =>
  text.replace(CONTROLS, (match) => String.fromCharCode(0x2400 + Math.min(match.charCodeAt(0), 0x21)))
    .replace(HIDDEN, (match) => `<U+${match.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}>`);

// Returns the text without colour codes, and with control and invisible characters made visible.
export const plain = (raw) =>
  /[^\n -~]/.test(raw) ? makeVisible(raw.replace(LINE_END, "").replace(STYLE_CODE, "")) : raw;

// Looks up one of the 256 terminal colours. The result is {basic: 0 to 7}, which follows the page's theme, or {rgb}.
function paletteColour(number) {
  if (number < 16) return { basic: number % 8 };
  if (number >= 232) return { rgb: Array(3).fill(8 + 10 * (number - 232)) };
  const levels = [36, 6, 1].map((size) => Math.floor((number - 16) / size) % 6);
  return { rgb: levels.map((level) => level && 55 + 40 * level) };
}

// Removes the arguments of a code such as 38 from `codes`: either 5 and a palette number, or 2 and red, green and blue.
function readExtendedColour(codes) {
  const kind = codes.shift();
  const next = () => Math.min(codes.shift() ?? 0, 255);
  return kind === 5 ? paletteColour(next()) : { rgb: [next(), next(), next()] };
}

function applyCodes(before, parameters) {
  let style = { ...before };
  const codes = parameters.replace(/([345]8:2):\d*(:\d+:\d+:\d+)/g, "$1$2").split(/[;:]/).map(Number);
  while (codes.length) {
    const code = codes.shift();
    const [layer, units] = [LAYERS[Math.floor(code / 10)], code % 10];
    if (code === 0) style = {};
    else if (FLAGS[code]) style[FLAGS[code]] = true;
    else if (FLAG_RESETS[code]) FLAG_RESETS[code].forEach((flag) => delete style[flag]);
    else if (code === UNDERLINE_COLOUR) readExtendedColour(codes);
    else if (layer && units === 9) delete style[layer];
    else if (layer) style[layer] = units < 8 ? paletteColour(units) : readExtendedColour(codes);
  }
  return style;
}

// Splits text at its colour codes into [{text, color, background, bold, ...}]. The texts add up to `plain(raw)`.
export function pieces(raw) {
  const found = [];
  let style = {};
  raw.replace(LINE_END, "").split(STYLE_CODE).forEach((part, index) => {
    if (index % 2) style = part === undefined ? style : applyCodes(style, part);
    else if (part) found.push({ ...style, text: makeVisible(part) });
  });
  return found;
}
