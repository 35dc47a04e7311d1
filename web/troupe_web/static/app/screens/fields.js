// The fields of the launch form: a label, a hint, and the input control that suits each type of Template parameter.
//
// A value is a string, a list of strings, a boolean, or undefined if there is none. `common` holds the attributes that
// every control gets.

import { count, listSome, toSentence } from "../format.js";
import { html, useRef, useState } from "../html.js";
import { Aside } from "../parts/widgets.js";

const MAX_MENU_CHOICES = 15;
const MAX_PICKER_CHOICES = 100;

// Makes a list of checkboxes behave like radio buttons: Tab stops at it once, and the arrow keys move within it.
function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  if (!step) return;
  const boxes = [...event.currentTarget.querySelectorAll("input")];
  boxes[boxes.indexOf(event.target) + step]?.focus();
  event.preventDefault();
}

// A value from an earlier Launch may no longer be a choice. It is listed first, so that it can be seen and removed,
// and it stays listed after that, so that the keyboard focus is not lost.
function useChoices(choices, value) {
  const seen = useRef(new Set()).current, offered = new Set(choices);
  for (const one of [value ?? []].flat()) if (one !== "") seen.add(one);
  const removed = [...seen].filter((one) => !offered.has(one));
  return {
    all: [...removed, ...choices],
    offered,
    labelOf: (one) => offered.has(one) ? one : `${one} (no longer available)`,
  };
}

function ChoiceFilter({ total, value, set }) {
  const preventSubmit = (event) => event.key === "Enter" && event.preventDefault();
  return html`
    <input type="search" aria-label="Filter the choices" placeholder="Filter ${count(total)} choices" value=${value}
      onInput=${({ target }) => set(target.value)} onKeyDown=${preventSubmit} />
  `;
}

// A filterable list of checkboxes or radio buttons, for hosts, for lists, and for choices too many for a menu.
function Picker({ field, value, onChange, common }) {
  const { name, type, choices, choosesHosts, isRequired, default: defaultValue } = field;
  const [searchText, setSearchText] = useState("");
  const { all, offered, labelOf } = useChoices(choices, value);
  const [isMany, chosen] = [type === "list", [value ?? []].flat().filter((one) => one !== "")];
  const found = all.filter((choice) => String(choice).toLowerCase().includes(searchText.trim().toLowerCase()));
  const selectable = found.filter((choice) => offered.has(choice));
  const isChosen = new Set(chosen);
  const toggle = (choice) =>
    onChange(!isMany ? choice : isChosen.has(choice) ? chosen.filter((one) => one !== choice) : [...chosen, choice]);
  const meansAll = choosesHosts && !isRequired && defaultValue === null;
  const whenNone = meansAll ? "No host is selected, so it runs on all its hosts." : "Nothing is selected.";
  const selectAll = `Select all ${count(selectable.length)}${searchText.trim() ? " that match" : ""}`;
  const [titleId, hidden] = [`${common.id}-title`, found.length - MAX_PICKER_CHOICES];
  const button = (label, next) => html`<button type="button" onClick=${() => onChange(next)}>${label}</button>`;
  const option = (choice, index) =>
    html`
      <label key=${choice}>
        <input type=${isMany ? "checkbox" : "radio"} name=${name} checked=${isChosen.has(choice)}
          disabled=${common.disabled} tabindex=${isMany && index ? -1 : 0} aria-invalid=${common["aria-invalid"]}
          onChange=${() => toggle(choice)} />${labelOf(choice)}
      </label>
    `;
  return html`
    <div class="picker" role="group" aria-labelledby=${titleId} aria-describedby=${common["aria-describedby"]}>
      ${choices.length > 6 &&
        html`<${ChoiceFilter} total=${choices.length} value=${searchText} set=${setSearchText} />`}
      <div class="choices" onKeyDown=${isMany ? moveFocus : null}>
        ${found.slice(0, MAX_PICKER_CHOICES).map(option)}
        ${hidden > 0 && html`<p class="muted">And ${count(hidden)} more. Type in the filter to find them.</p>`}
        ${!found.length &&
          html`<p class="muted">${choices.length ? "No choice matches." : "There is nothing to choose."}</p>`}
      </div>
      <div class="bar muted">
        <span>${chosen.length ? `Selected: ${listSome(chosen, 8)}` : whenNone}</span>
        ${!common.disabled && html`
          <span class="buttons">
            ${isMany && selectable.length > 1 && button(selectAll, [...new Set([...chosen, ...selectable])])}
            ${chosen.length > 0 && button("Clear", isMany ? [] : "")}
          </span>
        `}
      </div>
    </div>
  `;
}

function Menu({ field, value, onChange, common, options }) {
  return html`
    <select ...${common} value=${String(value ?? "")} onChange=${({ target }) => onChange(target.value)}>
      ${field.default === null && html`<option value="">${field.isRequired ? "Choose…" : "None"}</option>`}
      ${options.map(([one, label]) => html`<option value=${one}>${label}</option>`)}
    </select>
  `;
}

function ChoiceMenu(props) {
  const { all, labelOf } = useChoices(props.field.choices, props.value);
  return html`<${Menu} ...${props} options=${all.map((one) => [one, labelOf(one)])} />`;
}

function SecretInput({ value, onChange, common }) {
  const [hasLines, setHasLines] = useState(false);
  const own = { ...common, value: value ?? "", spellcheck: false, onInput: ({ target }) => onChange(target.value) };
  // A password field would drop the line breaks of a pasted SSH key, so such a paste turns it into a text area.
  function paste(event) {
    const text = event.clipboardData.getData("text");
    if (!text.trim().includes("\n")) return;
    event.preventDefault();
    setHasLines(true);
    onChange(text.replaceAll("\r\n", "\n"));
  }
  if (hasLines) return html`<textarea ...${own} class="secret" rows="4" autocomplete="off" />`;
  return html`<input ...${own} type="password" autocomplete="new-password" onPaste=${paste} />`;
}

function ListInput({ value, onChange, common }) {
  const [text, setText] = useState([value ?? []].flat().join("\n"));
  function enter({ target }) {
    setText(target.value);
    onChange(target.value.split("\n").map((line) => line.trim()).filter(Boolean));
  }
  return html`<textarea ...${common} rows="3" placeholder="One on each line" value=${text} onInput=${enter} />`;
}

function Control(props) {
  const { field, value, onChange, common } = props;
  const typed = { ...common, value: value ?? "", onInput: ({ target }) => onChange(target.value) };
  if (field.type === "secret") return html`<${SecretInput} ...${props} />`;
  if (field.type === "boolean" && field.default === null) {
    return html`<${Menu} ...${props} options=${[["true", "Yes"], ["false", "No"]]} />`;
  }
  if (field.type === "boolean") {
    return html`<input ...${common} type="checkbox" checked=${value} onChange=${({ target }) =>
      onChange(target.checked)} />`;
  }
  if (field.choices && (field.type === "list" || field.choosesHosts || field.choices.length > MAX_MENU_CHOICES)) {
    return html`<${Picker} ...${props} />`;
  }
  if (field.choices) return html`<${ChoiceMenu} ...${props} />`;
  if (field.type === "list") return html`<${ListInput} ...${props} />`;
  if (field.type === "text") return html`<textarea ...${typed} rows="4" />`;
  return html`<input ...${typed} class=${field.type} autocapitalize="off" spellcheck=${false} />`;
}

// `problem` is the server's message about an invalid value. It replaces the hint.
export function Field({ field, value, problem, onChange, onLeave }) {
  const id = `parameter-${field.name}`;
  const kind =
    { integer: "A whole number", number: "A number", secret: "Kept encrypted, and hidden in the output" }[field.type];
  const limits = toSentence([kind, field.bounds].filter(Boolean).join(", "));
  const hint = [limits, field.patternMessage].filter(Boolean).join(". ");
  const common = {
    id,
    disabled: field.isLocked,
    "aria-required": field.isRequired,
    "aria-invalid": Boolean(problem),
    "aria-describedby": `${id}-help`,
  };
  return html`
    <div class="field" onFocusOut=${(event) => event.currentTarget.contains(event.relatedTarget) || onLeave()}>
      <span>
        <label for=${id} id="${id}-title">${field.title ?? field.name}</label>
        <${Aside} text=${!field.isRequired && field.default === null && "optional"} />
      </span>
      ${field.description && html`<p class="muted">${field.description}</p>`}
      <${Control} ...${{ field, value, onChange, common }} />
      <p id="${id}-help" class=${problem ? "help bad" : "help muted"} aria-live="polite">${problem ?? hint}</p>
    </div>
  `;
}
