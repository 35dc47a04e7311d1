// Finds text in the output, also where it was copied from a message, whose quoting and line breaks differ.

// Ansible prints results as JSON, in which line breaks, quotes and colour codes are escaped.
const ESCAPED_COLOUR = String.raw`\\u001b\[[0-9;]*[mK]`;
const GAP = String.raw`(?:\s|\\[nrt]|${ESCAPED_COLOUR})+`;
const MOST_FOLLOWING_LINES = 8;

export const labelOf = ({ slice }) => slice ? `[slice ${slice}] ` : "";
export const shownText = (line) => labelOf(line) + line.text;

const wordsOf = (needle) => needle?.split(/\s+/).filter(Boolean) ?? [];
const literal = (word) =>
  word.replace(/[\\^$.*+?()[\]{}|"]/g, (one) => one === '"' ? '\\\\?"' : one === "\\" ? "\\\\{1,2}" : `\\${one}`);

export function patternFor(needle) {
  const words = wordsOf(needle);
  return words.length ? new RegExp(words.map(literal).join(GAP), "gi") : null;
}

// Returns a test of whether a match begins in the line at that place. It may end in one of the next lines.
export function matcherFor(needle, lines) {
  const [pattern, words] = [patternFor(needle), wordsOf(needle)];
  if (!pattern) return () => false;
  const [first, following] = [patternFor(words[0]), Math.min(words.length - 1, MOST_FOLLOWING_LINES)];
  return (place) => {
    const text = shownText(lines[place]);
    if (text.search(first) < 0) return false;
    const rest = lines.slice(place + 1, place + 1 + following).map((line) => `\n${line.text}`).join("");
    const start = (text + rest).search(pattern);
    return start >= 0 && start < text.length;
  };
}
