// What tasks build their results from.
import { element, ui } from "./dom.js";
import { json, stream } from "./server.js";

export const blobs = new Map(); // the content of each download, by its address

export function address(blob) {
  const href = URL.createObjectURL(blob);
  blobs.set(href, blob);
  return href;
}

export function download(label, name, content) {
  // As anything but bytes, a translated page that was opened and not saved would run with this page's rights.
  const href = address(new Blob([content], { type: "application/octet-stream" }));
  return element("a", { href, download: name, className: "button", ariaLabel: `Download ${name}` }, label);
}

// The style sheet writes the flags after the text, so that they are not copied with it.
export function flagged(text, flags) {
  const names = flags.join(", ").replaceAll("_", " ");
  return flags.length ? element("mark", { title: names }, text) : text;
}

// A delta's flags are shown with its text, so that a translation that is stopped has them too.
export function streamText(path, fields, { signal, onText }) {
  let offset = 0; // of the next delta in the whole text, in code points
  return stream(path, json({ ...fields, stream: true }), signal, (delta) => {
    const points = [...delta.text];
    const between = (start, end) => points.slice(start - offset, end - offset).join("");
    let done = offset;
    for (const { start, end, flags } of delta.flagged ?? []) {
      ui.output.append(between(done, start), flagged(between(start, end), flags));
      done = end;
    }
    ui.output.append(between(done, Infinity));
    offset += points.length;
    onText();
  });
}
