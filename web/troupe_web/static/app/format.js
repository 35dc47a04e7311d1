// Formats numbers, durations, times and messages for display.

import { plain } from "./output/ansi.js";

export const count = (number) => number.toLocaleString("en");
export const pluralize = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;
// The server's messages start in lower case, and may contain a terminal's colour codes.
export const toSentence = (text) => text && plain(text).replace(/^./u, (first) => first.toUpperCase());

// Writes the two largest units, as in "12m30s", and leaves the second out if it is zero. The CLI does the same, and
// tests/unit/page/durations.json tests both.
export function duration(seconds) {
  const whole = Math.floor(Math.max(seconds, 0));
  const pair = (large, unit, small, smallUnit) => `${large}${unit}${small ? small + smallUnit : ""}`;
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return pair(Math.floor(whole / 60), "m", whole % 60, "s");
  if (whole < 86400) return pair(Math.floor(whole / 3600), "h", Math.floor(whole % 3600 / 60), "m");
  return pair(Math.floor(whole / 86400), "d", Math.floor(whole % 86400 / 3600), "h");
}

export const preciseDuration = (seconds) => seconds < 60 ? `${seconds.toFixed(2)}s` : duration(seconds);
// Returns the duration between two timestamps. Without `end`, it is the duration until now.
export const elapsed = (start, end) => start && duration(((end ? new Date(end) : Date.now()) - new Date(start)) / 1000);

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

export const formatTime = (time) => DATE.format(new Date(time));

export function fromNow(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return RELATIVE.format(Math.round(seconds / size), unit);
  return seconds > 5 ? "within a minute" : "just now";
}

export function listSome(names, limit = 20) {
  return names.slice(0, limit).join(", ") + (names.length > limit ? ` and ${count(names.length - limit)} more` : "");
}
