// The picker for a parameter that offers hosts. The list may have 100,000 of them, so the server does the filtering.
//
// For a parameter that takes a pattern, a group can be ticked like a host. For any other, a group narrows the list to
// its hosts. `source` is {template, inventory, needsInventory}, where `inventory` is the one chosen in the form.

import { callApi, pathOf, postAction } from "../api.js";
import { count, listSome, pluralize, toSentence } from "../format.js";
import { html, useEffect, useRef, useState } from "../html.js";
import { RefreshButton } from "../parts/refresh.js";
import * as ui from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { Choice, ChoiceFilter, MoreChoices, Selection, toggled } from "./picker.js";

// The selected names travel in the URL to be checked, so only the first of them are.
const MAX_CHECKED_CHARS = 600;

function firstNames(names) {
  let room = MAX_CHECKED_CHARS;
  return names.filter((name) => (room -= name.length + 3) >= 0);
}

const termsOf = (text) => text.split(",").map((term) => term.trim()).filter(Boolean);

// Ansible splits a pattern at its colons only if it has no comma. So before a name is added to a pattern such as
// `web:!web3`, its colons must become commas. Those of an IPv6 address, a regular expression or a range must not.
function withoutColons(terms) {
  const isOneTerm = /^~|^[\da-f]*(:[\da-f]*){2,}$/i.test(terms[0]);
  return terms.length !== 1 || isOneTerm ? terms : terms[0].split(/:(?![^[]*])/).filter(Boolean);
}

// The typed text is kept while it means the same as the value, so that a comma at its end does not disappear.
function PatternInput({ terms, onChange, common }) {
  const [typed, setTyped] = useState("");
  const text = termsOf(typed).join() === terms.join() ? typed : terms.join();
  const enter = ({ target }) => (setTyped(target.value), onChange(termsOf(target.value)));
  return html`
    <input ...${common} value=${text} placeholder="Type a pattern, or tick below" autocapitalize="off"
      spellcheck=${false} onInput=${enter} />
  `;
}

function GroupButtons({ groups, moreGroups, chosen, onChoose }) {
  const shown = !chosen || groups.some(({ name }) => name === chosen) ? groups : [{ name: chosen }, ...groups];
  const button = ({ name, hosts }, index) =>
    html`
      <button key=${name} type="button" aria-pressed=${name === chosen} tabindex=${index ? -1 : 0}
        onClick=${() => onChoose(name === chosen ? "" : name)}>${name}<${ui.Aside} text=${hosts &&
          `(${count(hosts)})`} /></button>
    `;
  return shown.length > 0 && html`
    <div class="bar group-buttons" role="group" aria-label="Show only the hosts of a group" onKeyDown=${ui.moveFocus}>
      <span class="muted">Groups</span>${shown.map(button)}
      ${moreGroups > 0 && html`<span class="muted">and ${count(moreGroups)} more</span>`}
    </div>
  `;
}

function ListState({ list: { refreshTime, isRefreshing, error, unfiltered }, request, describedBy }) {
  const age = refreshTime && html`${pluralize(unfiltered, "host")}, listed <${ui.RelativeTime} time=${refreshTime} />`;
  return html`
    <div class="bar muted">
      <span>${age || "The hosts have not been listed yet."}</span>
      <span class="buttons"><${RefreshButton} ...${{ request, isRefreshing, describedBy }} /></span>
    </div>
    ${error && html`<p class="error" role="status">The latest attempt to list them failed: ${error}</p>`}
  `;
}

function Choices({ list, field, common, isMany, chosen, onToggle }) {
  const takesGroups = field.use === "limit", isChosen = new Set(chosen);
  const groups = takesGroups ? list.groups : [];
  const entries = [...groups, ...list.hosts.map((name) => ({ name }))];
  const choice = ({ name, hosts }, index) =>
    html`
      <${Choice} key=${`${Boolean(hosts)} ${name}`} ...${{ field, common, isMany }} isFirst=${!index}
        isChosen=${isChosen.has(name)} onChange=${() => onToggle(name)}>
        ${hosts
          ? html`<span><strong>${name}</strong> <span class="muted">${pluralize(hosts, "host")}</span></span>`
          : name}
      <//>
    `;
  return html`
    <div class="choices" onKeyDown=${isMany ? ui.moveFocus : null}>
      ${entries.map(choice)}
      <${MoreChoices} number=${list.total - list.hosts.length + (takesGroups ? list.moreGroups : 0)} />
      ${!entries.length && html`<p class="muted">${list.unfiltered ? "No host matches." : "There is no host."}</p>`}
    </div>
  `;
}

export function HostPicker({ field, value, onChange, common, source: { template, inventory, needsInventory } }) {
  const [[search, setSearch], [group, setGroup], [failure, setFailure]] = [useState(""), useState(""), useState()];
  const [isList, isPattern] = [field.type === "list", field.use === "limit"];
  const isMany = isList || isPattern;
  const chosen = isPattern && !isList ? termsOf(value ?? "") : [value ?? []].flat().filter((one) => one !== "");
  const ticked = isPattern && !isList ? withoutColons(chosen) : chosen;
  const choose = (names) => onChange(isList ? names : names.join(","));
  const latest = useRef();
  latest.current = { chosen, choose };
  useEffect(() => () => latest.current = null, []);

  const [where, query] = [`${pathOf("templates", template)}/hosts`, { inventory, search, group }];
  const selected = isPattern ? null : JSON.stringify(firstNames(chosen));
  const delayAfter = (list) => list.isRefreshing ? 1000 : 5000;
  const { data: list, error } = usePoll(needsInventory ? null : where, { ...query, selected }, delayAfter);
  async function selectAll() {
    const answer = await callApi(where, { ...query, every: true }).catch(setFailure);
    if (!answer || !latest.current) return;
    setFailure();
    latest.current.choose([...new Set([...latest.current.chosen, ...answer.hosts])]);
  }

  const unknown = list?.refreshTime ? list.unknown.filter((name) => chosen.includes(name)) : [];
  const which = [search.trim() && "that match", group && `in ${group}`].filter(Boolean).map((part) => ` ${part}`);
  const request = () => postAction("templates", template, "refresh", { inventory });
  const titleId = `${common.id}-title`;
  const waiting = needsInventory ? "Choose an inventory first." : error ? toSentence(error.message) : "Loading…";
  return html`
    <div class="picker" role="group" aria-labelledby=${titleId} aria-describedby=${common["aria-describedby"]}>
      ${isPattern && html`<${PatternInput} terms=${chosen} onChange=${choose} common=${common} />`}
      ${!list ? html`<p class=${error ? "error" : "muted"}>${waiting}</p>` : html`
        ${(list.unfiltered > 6 || search) &&
          html`<${ChoiceFilter} hint="Filter the hosts and groups" value=${search} set=${setSearch} />`}
        ${!isPattern &&
          html`<${GroupButtons} ...${list} chosen=${group} onChoose=${(name) => (setGroup(name), setSearch(""))} />`}
        <${Choices} ...${{ list, field, common, isMany }} chosen=${ticked}
          onToggle=${(name) => choose(isMany ? toggled(ticked, name) : [name])} />
      `}
      ${unknown.length > 0 && html`<p class="warn" role="status">Not in this list: ${listSome(unknown, 8)}</p>`}
      <${Selection} ...${{ field, common, chosen }} onClear=${() => choose([])}>
        ${isList && !isPattern && list?.total > 1 && list.canSelectAll &&
          html`<button type="button" onClick=${selectAll}>Select all ${count(list.total)}${which.join("")}</button>`}
      <//>
      <${ui.ErrorNotice} error=${failure} />
      ${list && html`<${ListState} list=${list} request=${request} describedBy=${titleId} />`}
    </div>
  `;
}
