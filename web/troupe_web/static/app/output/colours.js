// Turns a terminal's colours into CSS colours that are readable in both themes.

// What WCAG asks of small text.
const LEAST_CONTRAST = 4.5;
// Black, red, green, yellow, blue, magenta, cyan and white, as xterm has them.
const BASIC = [0x000000, 0xcd0000, 0x00cd00, 0xcdcd00, 0x0000ee, 0xcd00cd, 0x00cdcd, 0xe5e5e5]
  .map((number) => [number >> 16, number >> 8 & 255, number & 255]);
const [BLACK, WHITE] = [[0, 0, 0], [255, 255, 255]];
// The highlighted line in the light and the dark theme, which gives less contrast than the other lines.
const PAGES = [[219, 228, 247], [40, 51, 69]];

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

const oppositeOf = (background) => contrast(BLACK, background) > contrast(WHITE, background) ? BLACK : WHITE;

// The colour itself if it is readable, or else darkened or lightened until it is.
function readable(rgb, background) {
  const opposite = oppositeOf(background);
  for (let share = 0; share < 1; share += 0.125) {
    const mixed = rgb.map((level, place) => Math.round(level + (opposite[place] - level) * share));
    if (contrast(mixed, background) >= LEAST_CONTRAST) return mixed;
  }
  return opposite;
}

export function cssColours({ color, background, inverse }) {
  if (inverse) [color, background] = [background, color ?? { basic: 7 }];
  if (background) {
    const behind = rgbOf(background);
    return { color: css(color ? readable(rgbOf(color), behind) : oppositeOf(behind)), background: css(behind) };
  }
  if (!color) return null;
  if (!color.rgb) return { color: `var(--ansi-${color.basic})` };
  return { color: `light-dark(${PAGES.map((page) => css(readable(color.rgb, page))).join(", ")})` };
}
