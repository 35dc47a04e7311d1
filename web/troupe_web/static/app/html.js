// Provides the `html` template tag and Preact's hooks. No other module imports the vendored Preact and htm.
//
// A value that is put into a template becomes text, never markup, so the page needs no escaping and no build step.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";
import { plain } from "./output/ansi.js";

const TEXT_ATTRIBUTES = ["title", "aria-label", "placeholder"];
const sanitize = (child) =>
  typeof child === "string" ? plain(child) : Array.isArray(child) ? child.map(sanitize) : child;

// Names and messages come from playbooks and hosts, and may contain colour codes or invisible characters. `plain`
// removes the first and makes the second visible. It is applied to all text here, so that no screen can forget it.
function element(type, props, ...children) {
  for (const name of TEXT_ATTRIBUTES) if (props?.[name]) props[name] = sanitize(props[name]);
  return h(type, props, ...sanitize(children));
}

export const html = htm.bind(element);
export { Component, createContext, render } from "../vendor/preact.js";
export { useContext, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../vendor/hooks.js";
