// Each task's text, options, uploads and result. They outlast a change of task, a reload and a visit to another page.
import { ui } from "./dom.js";
import { address, blobs } from "./results.js";

const SHARED = ["task", "source", "target", "glossary", "stored"]; // the controls that have one value for all tasks
const PARTS = ["output", "served", "timing", "downloads", "earlier"]; // of a result
const KEEP_MS = 24 * 60 * 60 * 1000;

const tab = (sessionStorage.tab ??= `${Date.now()} ${Math.random()}`);
const values = JSON.parse(sessionStorage.values ?? "{}");
const works = {};

// `request` is what the result answers, and `state` is "running", "unfinished" or "done", or null without a result.
export const workOf = (task) => (works[task] ??= { uploads: [], parts: {}, request: "", state: null, warnings: [] });

const keyOf = (control, task) => (SHARED.includes(control.id) ? control.id : `${task} ${control.id || control.name}`);
export const recalled = (control, task) => values[keyOf(control, task)];

export function remember(control, task, value = control.value) {
  values[keyOf(control, task)] = value;
  try {
    sessionStorage.values = JSON.stringify(values);
  } catch {
    sessionStorage.removeItem("values"); // too large, and an older text would mislead
  }
}

export function showResult(task) {
  for (const name of PARTS) ui[name].innerHTML = workOf(task).parts[name] ?? ""; // our own markup, in which text is escaped
}

export function keepResult(task) {
  const work = workOf(task);
  work.parts = Object.fromEntries(PARTS.map((name) => [name, ui[name].innerHTML]));
  work.links = [...document.querySelectorAll(".result a[download]")].map(({ href }) => [href, blobs.get(href)]);
  const used = new Set(Object.values(works).flatMap(({ links = [] }) => links.map(([href]) => href)));
  for (const href of blobs.keys()) if (!used.has(href)) (blobs.delete(href), URL.revokeObjectURL(href));
  // Two records, since the browser refuses an upload that has changed on disk.
  const { uploads, ...result } = work;
  write(`${tab} ${task} result`, { task, result });
  write(`${tab} ${task} uploads`, { task, result: { uploads } });
}

// Files are too large for sessionStorage. Where a browser gives no database, they last until the page is left.
const settled = (request) =>
  new Promise((done) => Object.assign(request, { onsuccess: () => done(request.result), onerror: () => done(null) }));
const opening = indexedDB.open("playground");
opening.onupgradeneeded = () => opening.result.createObjectStore("work");
const database = await settled(opening);
const records = () => database?.transaction("work", "readwrite").objectStore("work");

function write(key, record) {
  const store = records();
  store?.put({ ...record, key, time: Date.now() }, key);
  store?.transaction.commit();
}

for (const { key, time, task, result } of (database && (await settled(records().getAll()))) ?? []) {
  if (Date.now() - time > KEEP_MS) records().delete(key);
  else if (key.startsWith(tab)) Object.assign(workOf(task), result);
}
for (const work of Object.values(works)) {
  if (work.state === "running") work.state = "unfinished";
  work.links = (work.links ?? []).map(([old, blob]) => {
    const href = address(blob);
    for (const name of PARTS) work.parts[name] = work.parts[name].replace(old, href);
    return [href, blob];
  });
}
