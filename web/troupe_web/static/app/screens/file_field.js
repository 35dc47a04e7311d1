// The launch form's control for a parameter of the type `file`, and the encoding in which files are sent.
//
// The field's value is the browser's File, or "" if there is none. The file is read only when it is sent.

import { count } from "../format.js";
import { html, useLayoutEffect, useRef } from "../html.js";

const filesIn = (values) => Object.entries(values).filter(([, value]) => value instanceof File);
export const describeLimit = (maxBytes) => `${count(maxBytes / 1024)} KiB`;

export function FileInput({ value, onChange, common }) {
  const input = useRef();
  // The input is created anew when its field is shown again, and must then show the file that will be sent.
  useLayoutEffect(() => {
    const chosen = new DataTransfer();
    if (value instanceof File) chosen.items.add(value);
    input.current.files = chosen.files;
  }, [value]);
  return html`
    <div class="bar">
      <input ...${common} ref=${input} type="file" onChange=${({ target }) => onChange(target.files[0] ?? "")} />
      ${value instanceof File &&
        html`<button type="button" onClick=${() => (onChange(""), input.current.focus())}>Remove</button>`}
    </div>
  `;
}

// Returns an error for the largest file if the files exceed the limit, so that they are refused without being read.
export function findOversized(values, maxBytes) {
  const files = filesIn(values).sort(([, one], [, other]) => other.size - one.size);
  if (!files.length || files.reduce((sum, [, { size }]) => sum + size, 0) <= maxBytes) return {};
  return { [files[0][0]]: `It is too large: all files must fit in ${describeLimit(maxBytes)}.` };
}

async function toBase64(file) {
  const content = await file.arrayBuffer().catch(() => {
    throw new Error(`the file ${file.name} cannot be read, or has changed since you chose it; choose it again`);
  });
  return btoa(Array.from(new Uint8Array(content), (byte) => String.fromCharCode(byte)).join(""));
}

export async function encodeFiles(values) {
  const encoded = filesIn(values).map(async ([name, file]) => [name, { base64: await toBase64(file) }]);
  return { ...values, ...Object.fromEntries(await Promise.all(encoded)) };
}

export const withoutFiles = (values) =>
  Object.fromEntries(Object.entries(values).filter(([, value]) => !(value instanceof File)));
