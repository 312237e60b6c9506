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

export function streamText(path, fields, { signal, onText }) {
  return stream(path, json({ ...fields, stream: true }), signal, (delta) => {
    ui.output.append(delta.text);
    onText();
  });
}
