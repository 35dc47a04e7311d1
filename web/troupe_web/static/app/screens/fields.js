// The fields of the launch form: a label, a hint, and the input control that suits each type of Template parameter.
//
// A value is a string, a list of strings, a boolean, a File, or undefined if there is none. `common` holds the
// attributes that every control gets.

import { postAction } from "../api.js";
import { count, toSentence } from "../format.js";
import { html, useRef, useState } from "../html.js";
import { RefreshButton } from "../parts/refresh.js";
import { Aside, moveFocus } from "../parts/widgets.js";
import { describeLimit, FileInput } from "./file_field.js";
import { HostPicker } from "./host_picker.js";
import { Choice, ChoiceFilter, MoreChoices, Selection, toggled } from "./picker.js";

const MAX_MENU_CHOICES = 15;
const MAX_PICKER_CHOICES = 100;
const VERBOSITY = ["Normal", "Verbose", "More verbose", "Debug", "Connection debug", "WinRM debug", "All"];
const PATTERN_HINT = "Hosts or groups, such as web1,db, or a pattern, such as web:!web3";

// A value from an earlier Launch may no longer be a choice. It is listed first, so that it can be seen and removed,
// and it stays listed after that, so that the keyboard focus is not lost.
// Choices that follow another field change all the time, and the form drops a value that is not among them.
function useChoices({ choices, choicesBy }, value) {
  const seen = useRef(new Set()).current, offered = new Set(choices);
  for (const one of [value ?? []].flat()) if (one !== "" && !choicesBy) seen.add(one);
  const removed = [...seen].filter((one) => !offered.has(one));
  return {
    all: [...removed, ...choices],
    offered,
    labelOf: (one) => offered.has(one) ? one : `${one} (no longer available)`,
  };
}

// A filterable list of checkboxes or radio buttons, for hosts, for lists, and for choices too many for a menu.
function Picker({ field, value, onChange, common }) {
  const { type, choices } = field;
  const [searchText, setSearchText] = useState("");
  const { all, offered, labelOf } = useChoices(field, value);
  const [isMany, chosen] = [type === "list", [value ?? []].flat().filter((one) => one !== "")];
  const found = all.filter((choice) => String(choice).toLowerCase().includes(searchText.trim().toLowerCase()));
  const selectable = found.filter((choice) => offered.has(choice));
  const isChosen = new Set(chosen);
  const selectAll = () => onChange([...new Set([...chosen, ...selectable])]);
  const selectAllLabel = `Select all ${count(selectable.length)}${searchText.trim() ? " that match" : ""}`;
  const [titleId, hint] = [`${common.id}-title`, `Filter ${count(choices.length)} choices`];
  const option = (choice, index) =>
    html`
      <${Choice} key=${choice} ...${{ field, common, isMany }} isFirst=${!index} isChosen=${isChosen.has(choice)}
        onChange=${() => onChange(isMany ? toggled(chosen, choice) : choice)}>${labelOf(choice)}<//>
    `;
  return html`
    <div class="picker" role="group" aria-labelledby=${titleId} aria-describedby=${common["aria-describedby"]}>
      ${choices.length > 6 &&
        html`<${ChoiceFilter} hint=${hint} value=${searchText} set=${setSearchText} />`}
      <div class="choices" onKeyDown=${isMany ? moveFocus : null}>
        ${found.slice(0, MAX_PICKER_CHOICES).map(option)}
        <${MoreChoices} number=${found.length - MAX_PICKER_CHOICES} />
        ${!found.length &&
          html`<p class="muted">${choices.length ? "No choice matches." : "There is nothing to choose."}</p>`}
      </div>
      <${Selection} ...${{ field, common, chosen }} onClear=${() => onChange(isMany ? [] : "")}>
        ${isMany && selectable.length > 1 &&
          html`<button type="button" onClick=${selectAll}>${selectAllLabel}</button>`}
      <//>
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
  const { all, labelOf } = useChoices(props.field, props.value);
  const note = (one) => props.field.use === "verbosity" && VERBOSITY[one] ? ` (${VERBOSITY[one]})` : "";
  return html`<${Menu} ...${props} options=${all.map((one) => [one, labelOf(one) + note(one)])} />`;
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
  if (field.type === "file") return html`<${FileInput} ...${props} />`;
  if (field.type === "boolean" && field.default === null) {
    return html`<${Menu} ...${props} options=${[["true", "Yes"], ["false", "No"]]} />`;
  }
  if (field.type === "boolean") {
    return html`<input ...${common} type="checkbox" checked=${value} onChange=${({ target }) =>
      onChange(target.checked)} />`;
  }
  // The key resets the filter and the list when another Inventory is chosen.
  if (field.offersHosts) return html`<${HostPicker} key=${props.source.inventory} ...${props} />`;
  if (field.choices && (field.type === "list" || field.choosesHosts || field.choices.length > MAX_MENU_CHOICES)) {
    return html`<${Picker} ...${props} />`;
  }
  if (field.choices) return html`<${ChoiceMenu} ...${props} />`;
  if (field.type === "list") return html`<${ListInput} ...${props} />`;
  if (field.type === "text") return html`<textarea ...${typed} rows="4" />`;
  return html`<input ...${typed} class=${field.type} autocapitalize="off" spellcheck=${false} />`;
}

function hintFor(field, { fields, maxFileBytes }) {
  if (field.use === "verbosity") return "";
  const kind = {
    integer: "A whole number",
    number: "A number",
    secret: "Kept encrypted, and hidden in the output",
    file: `A file of up to ${describeLimit(maxFileBytes)}, kept encrypted`,
  }[field.type];
  const limits = toSentence([kind, field.bounds].filter(Boolean).join(", "));
  const usage = field.use === "limit" && !field.choices && !field.patternMessage && PATTERN_HINT;
  const decider = fields.find(({ name }) => name === field.choicesBy);
  const dependency = decider && `The choices depend on “${decider.title ?? decider.name}”`;
  const earlierFile = field.earlierFile && `The earlier Launch had ${field.earlierFile}`;
  return [usage, limits, dependency, earlierFile, field.patternMessage].filter(Boolean).join(". ");
}

// `problem` is the server's message about an invalid value. It replaces the hint. `source` is described in
// host_picker.js.
export function Field({ field, value, source, problem, onChange, onLeave }) {
  const id = `parameter-${field.name}`;
  const hint = hintFor(field, source.template);
  const refresh = () => postAction("templates", source.template, "refresh");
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
      <${Control} ...${{ field, value, onChange, common, source }} />
      ${field.isRefreshable && !field.offersHosts && !field.isLocked &&
        html`
          <div class="picker buttons">
            <${RefreshButton} request=${refresh} describedBy="${id}-title" />
          </div>
        `}
      <p id="${id}-help" class=${problem ? "help bad" : "help muted"} aria-live="polite">${problem ?? hint}</p>
    </div>
  `;
}
