// Calls to `troupe ui`, and the banner that tells what went wrong.

const problems = new Map();

export function tell(source, message) {
  message ? problems.set(source, message) : problems.delete(source);
  const banner = document.querySelector("#problem");
  const text = [...new Set(problems.values())].join(" · ");
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
}

export function forgetTroubles() {
  problems.clear();
  tell();
}

export async function call(where, query = {}, options = {}) {
  const response = await fetch(`api/${where}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("troupe ui has stopped; start it again");
  });
  if (response.status === 403) throw new Error(await response.text());
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export function act(where, query) {
  tell("action");
  return call(where, query, { method: "POST" }).catch((error) => tell("action", error.message));
}

// Runs `step` until it returns true or the view is left. After an error it says so and tries again.
export async function repeat(source, step, pause, signal) {
  while (!signal.aborted) {
    let wait = pause;
    try {
      const done = await step();
      tell(source);
      if (done) return;
    } catch (error) {
      if (!signal.aborted) tell(source, error.message);
      wait = 2000;
    }
    if (wait) await new Promise((resolve) => setTimeout(resolve, wait));
  }
}
