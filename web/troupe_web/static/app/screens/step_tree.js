// Reads the flat list of a Launch's steps as a tree, in which a nested workflow contains its own steps.

// The approval that continues a rollout is not a step that the author wrote, and is shown with the rollout.
export const writtenSteps = ({ steps }) => steps.filter((step) => !step.pauseOf);
export const hasSeveralSteps = (launch) => writtenSteps(launch).length > 1;

// Returns the step of each nested workflow around this step, from the outside in, and then the step itself.
export function pathTo({ steps }, step) {
  const parent = step.parent && steps.find(({ name }) => name === step.parent);
  return [...(parent ? pathTo({ steps }, parent) : []), step];
}

// Returns the steps that are within the nested workflow that this step runs, at any depth.
export const stepsWithin = (launch, outer) =>
  launch.steps.filter((step) => step !== outer && pathTo(launch, step).includes(outer));

// Picks the step whose output to show: a failed one, or else a running one, or else the last with output.
function defaultStep(steps) {
  const withOutput = steps.filter((step) => step.hasLog || step.preview?.hasLog);
  const failed = withOutput.find((step) => ["Failed", "Abandoned"].includes(step.phase));
  return failed ?? withOutput.find((step) => !step.completionTime) ?? withOutput.at(-1) ?? steps[0];
}

// Returns the step that the URL names. A nested workflow has no output, so one of the steps within it is chosen.
export function chooseStep(launch, name) {
  const named = writtenSteps(launch).find((step) => step.name === name);
  if (named && !named.workflow) return named;
  const candidates = named ? stepsWithin(launch, named) : launch.steps;
  return defaultStep(candidates.filter((step) => !step.workflow && !step.pauseOf));
}

// Returns the name that a step has in its own workflow.
export const ownName = ({ name, parent }) => parent ? name.slice(parent.length + 1) : name;
