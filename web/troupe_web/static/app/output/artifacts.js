// A Job's Artifacts tab: the files that its playbook has left in the folder `troupe_artifacts`, each as a download.

import { callApi } from "../api.js";
import { count } from "../format.js";
import { html } from "../html.js";
import { openDialog } from "../parts/dialog.js";
import { emptyText, Loading, Pager, paginate, Search, Table } from "../parts/widgets.js";
import { usePoll } from "../polling.js";
import { nonEmptyEntries, route } from "../route.js";
import { filterBySearch } from "./tables.js";

function formatBytes(size) {
  if (size < 1024) return `${size} B`;
  return size < 2 ** 20 ? `${(size / 1024).toFixed(1)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}

function DownloadLink({ source: { where, query }, artifact: { number, path } }) {
  const href = `api/${where}/artifact?${new URLSearchParams(nonEmptyEntries({ ...query, number }))}`;
  // The browser's own request could neither renew the sign-in nor explain a refusal, so an API call goes first.
  async function download(event) {
    event.preventDefault();
    try {
      const { artifacts } = await callApi(`${where}/artifacts`, query);
      if (!artifacts.some((one) => one.number === number)) throw new Error("It is no longer kept.");
      Object.assign(document.createElement("a"), { href, download: "" }).click();
    } catch (error) {
      openDialog({ title: `Cannot download ${path}`, text: error.message });
    }
  }
  return html`<a class="name" href=${href} download title="Download" onClick=${download}>${path}</a>`;
}

export function ArtifactsTab({ source, hasEnded }) {
  const query = { ...source.query, ended: hasEnded };
  const { data, error } = usePoll(`${source.where}/artifacts`, query, () => hasEnded ? Infinity : 2000);
  if (!data) return html`<${Loading} error=${error} />`;
  const all = data.artifacts;
  const list = paginate(filterBySearch(all, (one) => [one.path]), route.get().query.page);
  const columns = {
    File: (one) => html`<${DownloadLink} source=${source} artifact=${one} />`,
    Size: ({ size }) => html`<span class="nowrap" title="${count(size)} bytes">${formatBytes(size)}</span>`,
    ...(all.some((one) => one.slice > 0) && { Slice: (one) => one.slice }),
    ...(all.some((one) => one.attempt > 1) && { Attempt: (one) => one.attempt }),
  };
  return html`
    <div class="bar">
      <${Search} label="Search the artifacts" />
      <${Pager} list=${list} />
    </div>
    <${Table} label="Artifacts" columns=${columns} rows=${list.rows} keyOf=${(one) => one.number} grow="File"
      empty=${emptyText({ unfiltered: all.length }, "artifacts", "No file is stored.")} />
  `;
}
