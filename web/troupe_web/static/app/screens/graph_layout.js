// Computes where to draw a workflow's steps and the edges between them.
//
// Steps go into columns, so that every edge runs from left to right. Each column is a stack of slots. A slot holds
// either a step, or a thin lane through which an edge crosses the column, so that no edge passes behind a step.

export const [WIDTH, HEIGHT] = [156, 54];
const [COLUMN_GAP, ROW_GAP, LANE_HEIGHT, MARGIN] = [64, 16, 2, 16];

// Gives each slot its coordinates, in the order of its parents' heights so that few edges cross. Returns the height.
function positionSlots(columns, stepWidth) {
  const parentsMiddle = ({ parents }) => parents.reduce((sum, one) => sum + one.middle, 0) / (parents.length || 1);
  let height = 0;
  for (const column of columns) {
    const hasSeveralSteps = column.filter((slot) => slot.step).length > 1;
    let nextFreeY = MARGIN;
    for (const slot of column.toSorted((a, b) => parentsMiddle(a) - parentsMiddle(b))) {
      slot.x = MARGIN + slot.column * (stepWidth + COLUMN_GAP);
      slot.y = Math.max(nextFreeY, slot.step && hasSeveralSteps ? 0 : parentsMiddle(slot) - slot.size / 2);
      slot.middle = slot.y + slot.size / 2;
      nextFreeY = slot.y + slot.size + ROW_GAP;
    }
    height = Math.max(height, nextFreeY - ROW_GAP + MARGIN);
  }
  return height;
}

// Returns {nodes: [{step, x, y}], edges: [{from, to, when, points}], width, height}.
export function layout(steps, stepWidth = WIDTH) {
  const byName = new Map(steps.map((step) => [step.name, step]));
  const [slots, columns, edges] = [new Map(), [], []];

  function add(key, slot) {
    slots.set(key, slot);
    (columns[slot.column] ??= []).push(slot);
    return slot;
  }
  // Edges that leave one step under the same condition share their lanes.
  function lane(from, when, column) {
    const key = `${from.step.name} ${when} ${column}`;
    if (column === from.column) return from;
    return slots.get(key) ?? add(key, { column, size: LANE_HEIGHT, parents: [lane(from, when, column - 1)] });
  }
  function placeStep(step) {
    if (slots.has(step.name)) return slots.get(step.name);
    const placeParent = ({ step: name, when = "Succeeded" }) => ({ from: placeStep(byName.get(name)), when });
    const after = (step.after ?? []).map(placeParent);
    const column = Math.max(-1, ...after.map(({ from }) => from.column)) + 1;
    const parents = after.map(({ from, when }) => lane(from, when, column - 1));
    const slot = add(step.name, { step, column, size: HEIGHT, parents });
    after.forEach(({ from, when }, index) => edges.push({ from, to: slot, when, last: parents[index] }));
    return slot;
  }
  steps.forEach(placeStep);

  const height = positionSlots(columns, stepWidth);

  function pointsOf({ from, to, last }) {
    const points = [[to.x, to.middle]];
    for (let slot = last; slot !== from; slot = slot.parents[0]) {
      points.unshift([slot.x, slot.middle], [slot.x + stepWidth, slot.middle]);
    }
    return [[from.x + stepWidth, from.middle], ...points];
  }
  return {
    nodes: steps.map((step) => slots.get(step.name)),
    edges: edges.map((edge) => ({ from: edge.from.step, to: edge.to.step, when: edge.when, points: pointsOf(edge) })),
    width: columns.length * (stepWidth + COLUMN_GAP) - COLUMN_GAP + 2 * MARGIN,
    height,
  };
}
