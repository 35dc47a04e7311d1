// The parts that the pickers of a launch form share. A picker is a list of checkboxes or radio buttons with a filter.

import { count, listSome } from "../format.js";
import { html } from "../html.js";

const preventSubmit = (event) => event.key === "Enter" && event.preventDefault();

export const ChoiceFilter = ({ hint, value, set }) =>
  html`
    <input type="search" aria-label="Filter the choices" placeholder=${hint} value=${value} maxlength="500"
      onInput=${({ target }) => set(target.value)} onKeyDown=${preventSubmit} />
  `;

// Tab stops only at the first checkbox, and the arrow keys move on from there, as they do among radio buttons.
export const Choice = ({ field, common, isMany, isFirst, isChosen, onChange, children }) =>
  html`
    <label>
      <input type=${isMany ? "checkbox" : "radio"} name=${field.name} checked=${isChosen} disabled=${common.disabled}
        tabindex=${isMany && !isFirst
          ? -1
          : 0} aria-invalid=${common["aria-invalid"]} onChange=${onChange} />${children}
    </label>
  `;

export const MoreChoices = ({ number }) =>
  number > 0 && html`<p class="muted">And ${count(number)} more. Type in the filter to find them.</p>`;

export const toggled = (chosen, choice) =>
  chosen.includes(choice) ? chosen.filter((one) => one !== choice) : [...chosen, choice];

// Says what is selected. The children are buttons that select more.
export function Selection({ field: { choosesHosts, isRequired, default: defaultValue }, common, ...props }) {
  const { chosen, onClear, children } = props;
  const meansAll = choosesHosts && !isRequired && defaultValue === null;
  const whenNone = meansAll ? "No host is selected, so it runs on all its hosts." : "Nothing is selected.";
  return html`
    <div class="bar muted">
      <span>${chosen.length ? `Selected: ${listSome(chosen, 8)}` : whenNone}</span>
      ${!common.disabled && html`
        <span class="buttons">
          ${children}${chosen.length > 0 && html`<button type="button" onClick=${onClear}>Clear</button>`}
        </span>
      `}
    </div>
  `;
}
