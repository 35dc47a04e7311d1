// Turns a terminal's colours into CSS colours that are readable in both themes.

// The accessibility standard WCAG asks for this contrast ratio for small text.
const MIN_CONTRAST = 4.5;
// These are xterm's black, red, green, yellow, blue, magenta, cyan and white.
const BASIC = [0x000000, 0xcd0000, 0x00cd00, 0xcdcd00, 0x0000ee, 0xcd00cd, 0x00cdcd, 0xe5e5e5]
  .map((number) => [number >> 16, number >> 8 & 255, number & 255]);
const [BLACK, WHITE] = [[0, 0, 0], [255, 255, 255]];
// These are the backgrounds of the highlighted line in the light and the dark theme. They are the worst case for
// contrast.
const THEME_BACKGROUNDS = [[219, 228, 247], [40, 51, 69]];

const css = (rgb) => `rgb(${rgb.join(" ")})`;
const rgbOf = (colour) => colour.rgb ?? BASIC[colour.basic];

function luminance(rgb) {
  const linear = (level) => level <= 0.04045 ? level / 12.92 : ((level + 0.055) / 1.055) ** 2.4;
  const [red, green, blue] = rgb.map((level) => linear(level / 255));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

export function contrast(one, other) {
  const levels = [one, other].map((rgb) => luminance(rgb) + 0.05);
  return Math.max(...levels) / Math.min(...levels);
}

const blackOrWhiteOn = (background) => contrast(BLACK, background) > contrast(WHITE, background) ? BLACK : WHITE;

// Returns the colour itself if it has enough contrast, and otherwise darkens or lightens it until it has.
function makeReadable(rgb, background) {
  const opposite = blackOrWhiteOn(background);
  for (let share = 0; share < 1; share += 0.125) {
    const mixed = rgb.map((level, index) => Math.round(level + (opposite[index] - level) * share));
    if (contrast(mixed, background) >= MIN_CONTRAST) return mixed;
  }
  return opposite;
}

// Returns the inline style for a piece of text from ansi.js, or null if the piece has no colour.
export function cssColours({ color, background, inverse }) {
  if (inverse) [color, background] = [background, color ?? { basic: 7 }];
  if (background) {
    const behind = rgbOf(background);
    return { color: css(color ? makeReadable(rgbOf(color), behind) : blackOrWhiteOn(behind)), background: css(behind) };
  }
  if (!color) return null;
  if (!color.rgb) return { color: `var(--ansi-${color.basic})` };
  return { color: `light-dark(${THEME_BACKGROUNDS.map((theme) => css(makeReadable(color.rgb, theme))).join(", ")})` };
}
