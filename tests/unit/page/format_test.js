// Checks the page's duration format against the table of cases that also tests the CLI's.

import { duration } from "../../../web/troupe_web/static/app/format.js";
import { same } from "./assert.js";
import cases from "./durations.json" with { type: "json" };

Deno.test("durations are written as the CLI writes them", () => {
  for (const [seconds, text] of cases) same(duration(seconds), text);
});
