// Places a workflow's steps in columns, so that every edge runs left to right and none passes behind a step.

export const [WIDTH, HEIGHT] = [156, 54];
const [ACROSS, DOWN, LANE, MARGIN] = [64, 16, 2, 16];

// Returns {nodes: [{step, x, y}], edges: [{from, to, when, points}], width, height}.
export function layout(steps, stepWidth = WIDTH) {
  const byName = new Map(steps.map((step) => [step.name, step]));
  const [slots, columns, edges] = [new Map(), [], []];

  function add(key, slot) {
    slots.set(key, slot);
    (columns[slot.column] ??= []).push(slot);
    return slot;
  }
  // Edges from one step share their way through the columns between.
  function lane(from, when, column) {
    const key = `${from.step.name} ${when} ${column}`;
    if (column === from.column) return from;
    return slots.get(key) ?? add(key, { column, size: LANE, parents: [lane(from, when, column - 1)] });
  }
  function place(step) {
    if (slots.has(step.name)) return slots.get(step.name);
    const after = (step.after ?? []).map(({ step, when = "Succeeded" }) => ({ from: place(byName.get(step)), when }));
    const column = Math.max(-1, ...after.map(({ from }) => from.column)) + 1;
    const parents = after.map(({ from, when }) => lane(from, when, column - 1));
    const slot = add(step.name, { step, column, size: HEIGHT, parents });
    after.forEach(({ from, when }, place) => edges.push({ from, to: slot, when, last: parents[place] }));
    return slot;
  }
  steps.forEach(place);

  let height = 0;
  for (const column of columns) {
    const wanted = ({ parents }) => parents.reduce((sum, one) => sum + one.middle, 0) / (parents.length || 1);
    let free = MARGIN;
    for (const slot of column.toSorted((a, b) => wanted(a) - wanted(b))) {
      slot.x = MARGIN + slot.column * (stepWidth + ACROSS);
      slot.y = Math.max(
        free,
        slot.step && column.filter((one) => one.step).length > 1 ? 0 : wanted(slot) - slot.size / 2,
      );
      slot.middle = slot.y + slot.size / 2;
      free = slot.y + slot.size + DOWN;
    }
    height = Math.max(height, free - DOWN + MARGIN);
  }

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
    width: columns.length * (stepWidth + ACROSS) - ACROSS + 2 * MARGIN,
    height,
  };
}
