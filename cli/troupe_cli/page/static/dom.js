// Builds elements. Text only ever enters the page as text nodes, so nothing that a Job says can become markup.

export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(2).filter((child) => child || child === 0));
  return element;
}

// Replaces content only if it differs, and keeps the keyboard's place.
export function fill(container, ...children) {
  const next = h("div", {}, ...children);
  if (next.innerHTML === container.innerHTML) return;
  const focused = container.contains(document.activeElement) && document.activeElement.dataset.key;
  container.replaceChildren(...next.childNodes);
  if (focused) container.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

export function table(header, rows, whenEmpty) {
  if (!rows.length) return h("p", { class: "muted" }, whenEmpty);
  const head = h("thead", {}, h("tr", {}, header.map((title) => h("th", { scope: "col" }, title))));
  return h("table", {}, head, h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))))));
}

export const button = (label, onclick, more = {}) => h("button", { "data-key": label, onclick, ...more }, label);
export const pill = (state) => h("span", { class: `pill ${state}` }, state);
export const wide = (text) => h("span", { class: "wide", title: text }, text);
export const count = (number) => number.toLocaleString("en");
export const progress = (
  done,
  total,
) => [h("progress", { value: done, max: total || 1 }), `${count(done)}/${count(total)}`];

export function seconds(total) {
  if (total < 60) return `${Math.round(total)}s`;
  if (total < 3600) return `${Math.floor(total / 60)}m ${Math.floor(total % 60)}s`;
  return total < 86400
    ? `${Math.floor(total / 3600)}h ${Math.floor((total % 3600) / 60)}m`
    : `${Math.floor(total / 86400)}d`;
}

export const span = (start, end) =>
  start && seconds(Math.max((end ? new Date(end) : Date.now()) - new Date(start), 0) / 1000);
export const moment = (time) =>
  time && new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function confirmed(question, verb) {
  const dialog = document.querySelector("dialog");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = verb;
  dialog.returnValue = "no";
  dialog.onclick = ({ target }) => target.value && dialog.close(target.value);
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

// Single-key shortcuts, which give way to typing.
export function shortcuts(actions, signal) {
  const handle = (event) => {
    if (
      event.target.closest("input, select, dialog") || event.ctrlKey || event.metaKey || event.altKey ||
      !actions[event.key]
    ) return;
    event.preventDefault();
    actions[event.key]();
  };
  document.addEventListener("keydown", handle, { signal });
}
