// The control for each kind of parameter. A value is text, a list of texts, a boolean, or undefined for none.

import { count, sentence, someOf } from "../format.js";
import { html, useRef, useState } from "../html.js";

const MOST_IN_A_MENU = 15;
const MOST_IN_A_PICKER = 100;

// As among radio buttons: one stop for Tab, and the arrows within.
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
  const gone = [...seen].filter((one) => !offered.has(one));
  return {
    all: [...gone, ...choices],
    offered,
    wordsOf: (one) => offered.has(one) ? one : `${one} (no longer available)`,
  };
}

function Picker({ field: { name, type, choices, choosesHosts, isRequired, default: usual }, value, onChange, common }) {
  const [needle, setNeedle] = useState("");
  const { all, offered, wordsOf } = useChoices(choices, value);
  const [isMany, chosen] = [type === "list", [value ?? []].flat().filter((one) => one !== "")];
  const found = all.filter((choice) => String(choice).toLowerCase().includes(needle.trim().toLowerCase()));
  const selectable = found.filter((choice) => offered.has(choice));
  const isChosen = new Set(chosen);
  const flip = (choice) =>
    onChange(!isMany ? choice : isChosen.has(choice) ? chosen.filter((one) => one !== choice) : [...chosen, choice]);
  const meansAll = choosesHosts && !isRequired && usual === null;
  const whenNone = meansAll ? "No host is selected, so it runs on all its hosts." : "Nothing is selected.";
  const selectAll = `Select all ${count(selectable.length)}${needle.trim() ? " that match" : ""}`;
  return html`
    <div class="picker" role="group" aria-labelledby="${common
      .id}-title" aria-describedby=${common["aria-describedby"]}>
      ${choices.length > 6 && html`
        <input type="search" aria-label="Filter the choices" placeholder="Filter ${count(
          choices.length,
        )} choices" value=${needle}
          onInput=${({ target }) => setNeedle(target.value)} onKeyDown=${(event) =>
            event.key === "Enter" && event.preventDefault()} />
      `}
      <div class="choices" onKeyDown=${isMany ? moveFocus : null}>
        ${found.slice(0, MOST_IN_A_PICKER).map((choice, place) =>
          html`
            <label key=${choice}>
              <input type=${isMany ? "checkbox" : "radio"} name=${name} checked=${isChosen.has(
                choice,
              )} disabled=${common.disabled}
                tabindex=${isMany && place ? -1 : 0} aria-invalid=${common["aria-invalid"]} onChange=${() =>
                  flip(choice)} />${wordsOf(choice)}
            </label>
          `
        )}
        ${found.length > MOST_IN_A_PICKER &&
          html`<p class="muted">And ${
            count(found.length - MOST_IN_A_PICKER)
          } more. Type in the filter to find them.</p>`}
        ${!found.length &&
          html`<p class="muted">${choices.length ? "No choice matches." : "There is nothing to choose."}</p>`}
      </div>
      <div class="bar muted">
        <span>${chosen.length ? `Selected: ${someOf(chosen, 8)}` : whenNone}</span>
        ${!common.disabled && html`
          <span class="buttons">
            ${isMany && selectable.length > 1 && html`
              <button type="button" onClick=${() =>
                onChange([...new Set([...chosen, ...selectable])])}>${selectAll}</button>
            `}
            ${chosen.length > 0 &&
              html`<button type="button" onClick=${() => onChange(isMany ? [] : "")}>Clear</button>`}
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
      ${options.map(([one, words]) => html`<option value=${one}>${words}</option>`)}
    </select>
  `;
}

function ChoiceMenu(props) {
  const { all, wordsOf } = useChoices(props.field.choices, props.value);
  return html`<${Menu} ...${props} options=${all.map((one) => [one, wordsOf(one)])} />`;
}

function Secret({ value, onChange, common }) {
  const [hasLines, setHasLines] = useState(false);
  const own = { ...common, value: value ?? "", spellcheck: false, onInput: ({ target }) => onChange(target.value) };
  // A password field would drop the line ends of a key that is pasted into it.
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

function Lines({ value, onChange, common }) {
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
  if (field.type === "secret") return html`<${Secret} ...${props} />`;
  if (field.type === "boolean" && field.default === null) {
    return html`<${Menu} ...${props} options=${[["true", "Yes"], ["false", "No"]]} />`;
  }
  if (field.type === "boolean") {
    return html`<input ...${common} type="checkbox" checked=${value} onChange=${({ target }) =>
      onChange(target.checked)} />`;
  }
  if (field.choices && (field.type === "list" || field.choosesHosts || field.choices.length > MOST_IN_A_MENU)) {
    return html`<${Picker} ...${props} />`;
  }
  if (field.choices) return html`<${ChoiceMenu} ...${props} />`;
  if (field.type === "list") return html`<${Lines} ...${props} />`;
  if (field.type === "text") return html`<textarea ...${typed} rows="4" />`;
  return html`<input ...${typed} class=${field.type} autocapitalize="off" spellcheck=${false} />`;
}

export function Field({ field, value, fault, onChange, onLeave }) {
  const id = `parameter-${field.name}`;
  const kind =
    { integer: "A whole number", number: "A number", secret: "Kept encrypted, and hidden in the output" }[field.type];
  const limits = sentence([kind, field.bounds].filter(Boolean).join(", "));
  const hint = [limits, field.patternMessage].filter(Boolean).join(". ");
  const common = {
    id,
    disabled: field.isLocked,
    "aria-required": field.isRequired,
    "aria-invalid": Boolean(fault),
    "aria-describedby": `${id}-help`,
  };
  return html`
    <div class="field" onFocusOut=${(event) => event.currentTarget.contains(event.relatedTarget) || onLeave()}>
      <span>
        <label for=${id} id="${id}-title">${field.title ?? field.name}</label>
        ${!field.isRequired && field.default === null && html`
          <span class="muted aside">optional</span>
        `}
      </span>
      ${field.description && html`<p class="muted">${field.description}</p>`}
      <${Control} ...${{ field, value, onChange, common }} />
      <p id="${id}-help" class=${fault ? "help bad" : "help muted"} aria-live="polite">${fault ?? hint}</p>
    </div>
  `;
}
