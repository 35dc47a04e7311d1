import { forgetTroubles } from "./api.js";
import { showJob } from "./job.js";
import { showOverview } from "./overview.js";

let leaving = new AbortController();

function route() {
  leaving.abort();
  leaving = new AbortController();
  forgetTroubles();
  const main = document.querySelector("main");
  const [, namespace, name] = location.hash.match(/^#\/jobs\/([-a-z0-9]+)\/([-a-z0-9.]+)$/) ?? [];
  document.title = name ? `${name} · Troupe` : "Troupe";
  main.focus();
  name ? showJob(main, namespace, name, leaving.signal) : showOverview(main, leaving.signal);
}

addEventListener("hashchange", route);
route();
