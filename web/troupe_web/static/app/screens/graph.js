// Draws a workflow as a graph: a box for each step, and a line from each step that it waits for.

import { html, useLayoutEffect, useRef } from "../html.js";
import { toneOf } from "../parts/widgets.js";
import { HEIGHT, layout, WIDTH } from "./graph_layout.js";

const CONDITIONS = { Succeeded: "on success", Failed: "on failure", Changed: "on a change", Always: "always" };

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
  return Math.max(WIDTH, ...steps.map(({ name }) => Math.ceil(measuringCanvas.measureText(name).width) + PADDING));
}

// Each step has a `note` to show under its name. On a Launch's screen it also has a `state` and an `href`, and the
// graph scrolls to the step named `chosen`.
export function Graph({ steps, chosen }) {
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
    const after = (step.after ?? []).map((edge) => `${edge.step} ${CONDITIONS[edge.when ?? "Succeeded"]}`).join(", ");
    const classes = `step ${toneOf(step.state)} ${step.state === "Skipped" ? "skipped" : ""}`;
    const style = { left: `${x}px`, top: `${y}px`, width: `${stepWidth}px`, height: `${HEIGHT}px` };
    return html`
      <a key=${step.name} data-key="step ${step.name}" class=${classes} href=${step.href} style=${style}
        aria-current=${step.name === chosen} title=${after ? `${step.name}, after ${after}` : step.name}>
        <strong>${step.name}</strong> <span title=${step.note}>${step.note}</span>
      </a>
    `;
  }
  const kinds = Object.keys(CONDITIONS).filter((when) => edges.some((edge) => edge.when === when));
  return html`
    <section class="card" aria-label="Steps">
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
    </section>
  `;
}
