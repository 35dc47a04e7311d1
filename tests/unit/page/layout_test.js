// Tests the layout of the workflow graph on randomly generated workflows.

import { HEIGHT, layout, WIDTH } from "../../../web/troupe_web/static/app/screens/graph_layout.js";
import { same } from "./assert.js";

Deno.test("in any workflow, no step covers another or an edge, and edges run left to right", () => {
  let seed = 1;
  const random = () => (seed = seed * 16807 % 2147483647) / 2147483647;
  for (let round = 0; round < 50; round++) {
    const steps = Array.from({ length: 12 }, (_, number) => ({
      name: `s${number}`,
      after: [...Array(number).keys()].filter(() => random() < 0.25).map((earlier) => ({ step: `s${earlier}` })),
    })).reverse();
    const { nodes, edges, width, height } = layout(steps);
    const covering = (x, y) =>
      nodes.filter((one) => x > one.x && x < one.x + WIDTH && y >= one.y && y <= one.y + HEIGHT);
    for (const { x, y } of nodes) {
      same([covering(x + 1, y).length, covering(x + 1, y + HEIGHT).length], [1, 1]);
      same(x + WIDTH <= width && y + HEIGHT <= height, true);
    }
    for (const { points } of edges) {
      same(points.toSorted((a, b) => a[0] - b[0]), points);
      same(points.slice(0, -1).flatMap(([x, y]) => covering(x + 1, y)), []);
    }
  }
});
