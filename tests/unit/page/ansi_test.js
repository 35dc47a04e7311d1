// Tests how the page parses ANSI colour codes, shows control characters, and keeps colours readable.

import { pieces, plain } from "../../../web/troupe_web/static/app/output/ansi.js";
import { contrast, cssColours } from "../../../web/troupe_web/static/app/output/colours.js";
import { same } from "./assert.js";

const styleOf = (codes) => pieces(`\x1b[${codes}mx`)[0];

Deno.test("256-colour and RGB codes give exact colours, and their arguments are not read as codes", () => {
  same(styleOf("38;5;196").color, { rgb: [255, 0, 0] });
  same(styleOf("38;5;31").color, { rgb: [0, 135, 175] });
  same(styleOf("38;5;244").color, { rgb: [128, 128, 128] });
  same(styleOf("38;2;0;31;1;4"), { color: { rgb: [0, 31, 1] }, underline: true, text: "x" });
  same(styleOf("48:2::1:2:3"), { background: { rgb: [1, 2, 3] }, text: "x" });
  same(styleOf("1;31;22;39"), { text: "x" });
  same(styleOf("58;5;41"), { text: "x" });
  same(cssColours(styleOf("0;92")), { color: "var(--ansi-2)" });
});

Deno.test("other control characters are made visible, and the pieces add up to the text", () => {
  for (const raw of ["a\x1b[2Jb\x07", "\x1b[31mred\x1b[m\r", "\x1b[31mred\r\x1b[0m", "a\rb"]) {
    same(pieces(raw).map((piece) => piece.text).join(""), plain(raw));
  }
  same(plain("a\x1b[2Jb\r"), "a␛[2Jb");
});

Deno.test("the extra codes that grep and tput send with colours are removed", () => {
  const raw = "\x1b[01;31m\x1b[Kred\x1b(B\x1b[m\x1b[K ok\r";
  same([plain(raw), pieces(raw).map((piece) => piece.bold)], ["red ok", [true, undefined]]);
});

Deno.test("invisible characters are shown, except where they spell an emoji or a word", () => {
  for (
    const code of ["202E", "2066", "200F", "061C", "200B", "200D", "FEFF", "00AD", "3164", "009B", "2028", "E0041"]
  ) {
    same(plain(`a${String.fromCodePoint(parseInt(code, 16))}b`), `a<U+${code}>b`);
  }
  for (const text of ["👨‍👩‍👧", "❤️‍🔥", "1️⃣", "می\u200cخواهم", "שלום\té"]) same(plain(text), text);
});

Deno.test("any colour is readable on any background, and on both themes", () => {
  const rgbs = (css) => [...css.matchAll(/(\d+) (\d+) (\d+)/g)].map((found) => found.slice(1).map(Number));
  const [numbers, pages] = [[...Array(256).keys()], [[255, 255, 255], [23, 27, 34]]];
  for (const number of numbers) {
    for (const more of ["", ";7", ";30", ";31", ";37", ";97;7", `;38;5;${number}`]) {
      const { color, background } = cssColours(styleOf(`48;5;${number}${more}`));
      same([number, more, contrast(...rgbs(color), ...rgbs(background)) >= 4.5], [number, more, true]);
    }
  }
  for (const number of numbers.slice(16)) {
    const themed = rgbs(cssColours(styleOf(`38;5;${number}`)).color);
    same([number, ...themed.map((rgb, theme) => contrast(rgb, pages[theme]) >= 4.5)], [number, true, true]);
  }
});
