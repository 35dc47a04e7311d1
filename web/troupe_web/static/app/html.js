// The one place that knows the libraries. What goes into a template only ever becomes text, never markup.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";
import { plain } from "./output/ansi.js";

const READ_ATTRIBUTES = ["title", "aria-label", "placeholder"];
const cleaned = (child) => typeof child === "string" ? plain(child) : Array.isArray(child) ? child.map(cleaned) : child;

// Names and messages come from playbooks and hosts. Cleaning all text here means that no screen can forget to.
function element(type, props, ...children) {
  for (const name of READ_ATTRIBUTES) if (props?.[name]) props[name] = cleaned(props[name]);
  return h(type, props, ...cleaned(children));
}

export const html = htm.bind(element);
export { Component, createContext, render } from "../vendor/preact.js";
export { useContext, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
