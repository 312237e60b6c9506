// Requests to the server. Addresses are relative, so the pages also work behind a proxy that adds a path.
import { ui } from "./dom.js";

// `code` is the server's own, or "away" where no server answered.
const failure = (message, code) => Object.assign(new Error(message), { code });
const away = () => failure("The request broke off before its answer was whole.", "away");

export let wantsKey = false; // whether the server has ever asked for one

ui.key.value = sessionStorage.getItem("key") ?? "";
ui.key.addEventListener("input", () => sessionStorage.setItem("key", ui.key.value));

export function headers(body) {
  const key = String.fromCharCode(...new TextEncoder().encode(ui.key.value.trim())); // a header holds bytes
  return {
    ...(typeof body === "string" && { "Content-Type": "application/json" }),
    ...(key && { Authorization: `Bearer ${key}` }),
  };
}

// Tensors and the seed stay as they were typed, since JavaScript would round large integers.
export function json(given) {
  const written = ([name, value]) =>
    `"${name}":${name === "inputs" || name === "seed" ? value : JSON.stringify(value)}`;
  return `{${Object.entries(given).map(written)}}`;
}

export const parts = (given) =>
  Object.entries(given).map(([name, value]) => [name, typeof value === "object" ? JSON.stringify(value) : `${value}`]);

// The file is read first, since a browser reports one that has changed on disk as a fault of the network.
export async function form(given, file) {
  const changed = failure(`${file.name} has changed or moved since it was chosen; drop it again.`, "unreadable");
  const made = new FormData();
  made.set("file", new File([await file.arrayBuffer().catch(() => Promise.reject(changed))], file.name));
  for (const [name, value] of parts(given)) made.set(name, value);
  return made;
}

// The server names fields of the API, where the page has labels. What it quotes from the user stays.
export function inPageWords(message) {
  const label = (name) => {
    const control = document.querySelector(`main [name="${name}"]`);
    const words = control?.ariaLabel ?? control?.closest("label")?.firstChild.data.trim();
    return words && `“${words}”`;
  };
  return message
    .replace(/\bfield '(\w+)'/g, (all, name) => (label(name) ? `option ${label(name)}` : all))
    .replace(
      /(?<!\w)'[^']*'|`(\w+)`|\b([a-z]+(?:_[a-z]+)+|^[a-z]+(?=:| must ))\b/g,
      (all, quoted, bare) => ((quoted ?? bare) && label(quoted ?? bare)) || all,
    )
    .replaceAll("/v1/models", "“Models” below");
}

async function call(path, body, signal) {
  const options = { method: body ? "POST" : "GET", headers: headers(body), body, signal };
  const response = await fetch(path, options).catch(() => Promise.reject(away()));
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  wantsKey ||= response.status === 401;
  if (response.status === 401) throw failure("Enter a valid API key at the top of the page.", "unauthenticated");
  if (reply.error) throw failure(reply.error, reply.code);
  throw response.status >= 500 ? away() : failure(`A proxy answered with status ${response.status}.`);
}

// The reply as it was written, since JavaScript would round large integers.
export async function ask(path, body, signal) {
  return (await call(path, body, signal)).text().catch(() => Promise.reject(away()));
}

// Gives the result, after calling `each` with every event before it.
export async function stream(path, body, signal, each) {
  const reader = (await call(path, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done || signal.aborted) throw away();
    rest += value;
    if (!value.includes("\n")) continue; // a file comes as one long line
    const blocks = rest.split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) =>
        block
          .split("\n")
          .find((line) => line.startsWith(name))
          ?.slice(name.length)
          .trim();
      if (!field("data:")) continue;
      const data = JSON.parse(field("data:"));
      if (field("event:") === "error") throw failure(data.error, data.code);
      if (field("event:") === "result") return data;
      each(data);
    }
  }
}
