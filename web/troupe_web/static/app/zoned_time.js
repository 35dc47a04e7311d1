// Shows a time that a user has chosen, or must plan for, with its weekday and the name of the browser's time zone.

import { fromNow } from "./format.js";
import { html } from "./html.js";

const ZONED = new Intl.DateTimeFormat(undefined, {
  weekday: "short",
  year: "numeric",
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
  timeZoneName: "short",
});

export const formatZonedTime = (time) => ZONED.format(new Date(time));

export const ZonedTime = ({ time }) =>
  html`<time datetime=${time} title=${fromNow(time)}>${formatZonedTime(time)}</time>`;
