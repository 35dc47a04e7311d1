// Searches a Job's output for text.
//
// Users paste error messages from elsewhere on the page, so the search ignores the ways in which the output differs
// from those: case, line breaks, and JSON escapes.

// Ansible prints results as JSON, in which line breaks, quotes and colour codes are escaped.
const ESCAPED_COLOUR = String.raw`\\u001b\[[0-9;]*[mK]`;
const GAP = String.raw`(?:\s|\\[nrt]|${ESCAPED_COLOUR})+`;
const MAX_FOLLOWING_LINES = 8;

// A Job can be split into slices that each run on a part of its hosts. Their lines are mixed, so each gets a label.
export const sliceLabel = ({ slice }) => slice ? `[slice ${slice}] ` : "";
export const shownText = (line) => sliceLabel(line) + line.text;

const wordsOf = (searchText) => searchText?.split(/\s+/).filter(Boolean) ?? [];
// In the output, a quote or a backslash may appear with or without the backslash that JSON adds.
const JSON_ESCAPES = { '"': '\\\\?"', "\\": "\\\\{1,2}" };
const escapeWord = (word) => word.replace(/[\\^$.*+?()[\]{}|"]/g, (sign) => JSON_ESCAPES[sign] ?? `\\${sign}`);

export function patternFor(searchText) {
  const words = wordsOf(searchText);
  return words.length ? new RegExp(words.map(escapeWord).join(GAP), "gi") : null;
}

// Returns a function that tells whether a match begins in the line at a given index. The match may end in a later line.
export function matcherFor(searchText, lines) {
  const [pattern, words] = [patternFor(searchText), wordsOf(searchText)];
  if (!pattern) return () => false;
  const [first, following] = [patternFor(words[0]), Math.min(words.length - 1, MAX_FOLLOWING_LINES)];
  return (index) => {
    const text = shownText(lines[index]);
    if (text.search(first) < 0) return false;
    const rest = lines.slice(index + 1, index + 1 + following).map((line) => `\n${line.text}`).join("");
    const start = (text + rest).search(pattern);
    return start >= 0 && start < text.length;
  };
}
