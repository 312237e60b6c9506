// The request that the controls describe: as fields, and as a command for a shell.
import { task } from "./choices.js";
import { ui } from "./dom.js";
import { json, parts, wantsKey } from "./server.js";
import { TASKS } from "./tasks.js";

const SEARCHES = { greedy: { num_beams: 1 }, sample: { do_sample: true } };

// A sampled run always has a seed, so that the command repeats it.
let seed = 0;
export const drawSeed = () => (seed = Math.floor(Math.random() * 1e9));

// Throws where a control cannot be read.
export function fields(hasSeed = true) {
  const found = {};
  const { typed, shows = [] } = TASKS[task()];
  if (typed) found[typed] = typed === "inputs" ? ui.input.value.trim() || "{}" : ui.input.value;
  for (const control of document.querySelectorAll("main [name]")) {
    if (control.closest("[hidden]")) continue;
    if (control.type === "checkbox") {
      if (control.checked) found[control.name] = true;
      continue;
    }
    const value = control.value.trim();
    if (control.validity.badInput || (control === ui.seed && /\D/.test(value))) {
      throw new Error(`The option “${control.parentElement.firstChild.data.trim()}” must be a number.`);
    }
    if (value)
      found[control.name] = control === ui.seed ? BigInt(value) : control.type === "number" ? Number(value) : value;
  }
  if (shows.includes("decoding")) Object.assign(found, SEARCHES[ui.search.value]);
  if (found.do_sample && hasSeed) found.seed ??= seed;
  if (!ui.terms.hidden && (ui.stored.value || ui.glossary.value.trim())) found.glossary = glossary();
  return found;
}

function glossary() {
  if (!ui.glossary.value.trim()) return ui.stored.value;
  if (ui.stored.value) throw new Error("Use either the terms that you typed or a stored glossary, not both.");
  const entries = new Map();
  for (const [index, line] of ui.glossary.value.split("\n").entries()) {
    const separator = ["\t", "=", ";", ","].find((each) => line.trim().includes(each));
    const cells = line
      .trim()
      .split(separator)
      .map((cell) => cell.trim().replace(/^"(.*)"$/, "$1"));
    const [term, translation] = cells;
    if (!cells.some(Boolean)) continue;
    if (cells.length !== 2 || !term || !translation)
      throw new Error(`Line ${index + 1} of the glossary is not “term = translation”.`);
    if ((entries.get(term) ?? translation) !== translation)
      throw new Error(`Line ${index + 1} of the glossary repeats “${term}”.`);
    entries.set(term, translation);
  }
  return Object.fromEntries(entries);
}

export function curl(given, file) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const { path, drop, savedAs } = TASKS[task()];
  const lines = [`curl ${quoted(new URL(path, location.href).href)}`];
  if (wantsKey || ui.key.value.trim()) lines.push('-H "Authorization: Bearer $SEQSERVE_API_KEY"');
  if (drop) {
    const name = file?.name ?? "FILE";
    lines.push(`-F ${quoted(`file=@"${name.replace(/["\\]/g, "\\$&")}"`)}`);
    lines.push(...parts(given).map(([field, value]) => `--form-string ${quoted(`${field}=${value}`)}`));
    if (savedAs) lines.push(`--fail-with-body -o ${quoted(savedAs(name, given))}`);
  } else {
    lines.push("-H 'Content-Type: application/json'", `-d ${quoted(json(given))}`);
  }
  return lines.join(" \\\n  ");
}
