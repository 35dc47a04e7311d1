// Numbers, times and sentences for people.

import { plain } from "./output/ansi.js";

export const count = (number) => number.toLocaleString("en");
export const counted = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text && plain(text).replace(/^./u, (first) => first.toUpperCase());

export function duration(seconds) {
  const whole = Math.floor(Math.max(seconds, 0));
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor(whole % 3600 / 60)}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor(whole % 86400 / 3600)}h`;
}

export const precisely = (seconds) => seconds < 60 ? `${seconds.toFixed(2)}s` : duration(seconds);
export const took = (start, end) => start && duration(((end ? new Date(end) : Date.now()) - new Date(start)) / 1000);

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const RELATIVE = new Intl.RelativeTimeFormat("en", { style: "short" });
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];

export const moment = (time) => DATE.format(new Date(time));

export function fromNow(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
  if (unit) return RELATIVE.format(Math.round(seconds / size), unit);
  return seconds > 5 ? "within a minute" : "just now";
}

export function someOf(names, most = 20) {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${count(names.length - most)} more` : "");
}
