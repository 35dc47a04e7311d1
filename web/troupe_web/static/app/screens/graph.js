// Draws a workflow as a graph: a box for each step, and a line from each step that it waits for.

import { html, useLayoutEffect, useRef } from "../html.js";
import { toneOf } from "../parts/widgets.js";
import { HEIGHT, layout, WIDTH } from "./graph_layout.js";
import { ownName } from "./step_tree.js";

const CONDITIONS = {
  Succeeded: "on success",
  Failed: "on failure",
  Changed: "on a change",
  Always: "always",
  Output: "on an output",
};

const describeOutput = ({ key, in: values }) => `${key} is ${values.map((one) => JSON.stringify(one)).join(" or ")}`;

// Words what a step waits for, as in "build on success and patch on success if its output needs_reboot is true".
const describeEdges = ({ after = [], join, parent }) =>
  after.map(({ step, when = "Succeeded", output }) =>
    `${ownName({ name: step, parent })} ${CONDITIONS[when]}${output ? `, if its output ${describeOutput(output)}` : ""}`
  ).join(join === "Any" ? ", or " : ", and ");

// An edge has only one look, and it is more telling that it follows a failure than that it tests an output.
const withEdgeLooks = (step) => ({
  ...step,
  after: step.after?.map(({ step, when = "Succeeded", output }) => ({
    step,
    when: output && when === "Succeeded" ? "Output" : when,
  })),
  waitsFor: describeEdges(step),
  testsOutput: step.after?.some((edge) => edge.output),
});

// Returns an SVG path that joins the points with smooth curves.
const curve = (points) =>
  points.map(([x, y], index) => {
    if (!index) return `M${x} ${y}`;
    const [lastX, lastY] = points[index - 1];
    return `C${(lastX + x) / 2} ${lastY} ${(lastX + x) / 2} ${y} ${x} ${y}`;
  }).join(" ");

const PADDING = 30;
const measuringCanvas = document.createElement("canvas").getContext("2d");

// Step names often differ only at their end, so every box is as wide as the longest name needs.
function widthFor(steps) {
  const { fontSize, fontFamily } = getComputedStyle(document.body);
  measuringCanvas.font = `bold ${fontSize} ${fontFamily}`;
  return Math.max(WIDTH, ...steps.map((one) => Math.ceil(measuringCanvas.measureText(ownName(one)).width) + PADDING));
}

// Each step has a `note` to show under its name. On a Launch's screen it also has a `state` and an `href`, and the
// graph scrolls to the step named `chosen`.
export function Graph({ steps: given, chosen, label = "Steps" }) {
  const steps = given.map(withEdgeLooks);
  const stepWidth = widthFor(steps);
  const { nodes, edges, width, height } = layout(steps, stepWidth);
  const scroller = useRef();
  useLayoutEffect(() => {
    const { x } = nodes.find(({ step }) => step.name === chosen) ?? {};
    const { scrollLeft, clientWidth } = scroller.current;
    if (x < scrollLeft || x + stepWidth > scrollLeft + clientWidth) {
      scroller.current.scrollLeft = x - (clientWidth - stepWidth) / 2;
    }
  }, [chosen]);

  function node({ step, x, y }) {
    const { name, waitsFor } = step;
    const classes = `step ${toneOf(step.state)} ${step.state === "Skipped" ? "skipped" : ""}`;
    const style = { left: `${x}px`, top: `${y}px`, width: `${stepWidth}px`, height: `${HEIGHT}px` };
    return html`
      <a key=${step.name} data-key="step ${step.name}" class=${classes} href=${step.href} style=${style}
        aria-current=${step.name === chosen} title=${waitsFor ? `${name}, after ${waitsFor}` : name}>
        <strong>${ownName(step)}</strong> <span title=${step.note}>${step.note}</span>
      </a>
    `;
  }
  const kinds = Object.keys(CONDITIONS).filter((when) => edges.some((edge) => edge.when === when));
  return html`
    <section class="card" aria-label=${label}>
      <div ref=${scroller} class="graph">
        <div style=${{ width: `${width}px`, height: `${height}px` }}>
          <svg width=${width} height=${height} aria-hidden="true">
            ${edges.map(({ when, points }) => html`<path class=${when} d=${curve(points)} />`)}
          </svg>
          ${nodes.map(node)}
        </div>
      </div>
      ${kinds.some((when) => when !== "Succeeded") && html`
        <p class="legend muted">
          ${kinds.map((when) =>
            html`<span><svg width="24" height="8"><path class=${when} d="M0 4H24" /></svg> ${CONDITIONS[when]}</span>`
          )}
        </p>
      `}
      ${steps.filter((step) => step.testsOutput).map((step) =>
        html`<p class="legend muted prose">${ownName(step)} runs after ${step.waitsFor}.</p>`
      )}
    </section>
  `;
}
