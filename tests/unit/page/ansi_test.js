import { pieces, plain } from "../../../web/troupe_web/static/app/output/ansi.js";
import { same } from "./assert.js";

const styleOf = (codes) => pieces(`\x1b[${codes}mx`)[0];

Deno.test("256 and true colours are exact, and their numbers are no codes of their own", () => {
  same(styleOf("38;5;196").color, "rgb(255 0 0)");
  same(styleOf("38;5;31").color, "rgb(0 135 175)");
  same(styleOf("38;5;244").color, "rgb(128 128 128)");
  same(styleOf("38;2;0;31;1;4"), { color: "rgb(0 31 1)", underline: true, text: "x" });
  same(styleOf("48:2::1:2:3"), { background: "rgb(1 2 3)", text: "x" });
  same(styleOf("1;31;22;39"), { text: "x" });
  same(styleOf("0;92").color, "var(--ansi-2)");
});

Deno.test("any other control is shown, and the pieces add up to the text", () => {
  for (const raw of ["a\x1b[2Jb\x07", "\x1b[31mred\x1b[m\r", "\x1b[31mred\r\x1b[0m", "a\rb"]) {
    same(pieces(raw).map((piece) => piece.text).join(""), plain(raw));
  }
  same(plain("a\x1b[2Jb\r"), "a␛[2Jb");
});
