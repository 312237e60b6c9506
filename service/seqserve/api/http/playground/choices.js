// The lists of tasks, models and languages. Each offers only what goes with the choices before it, and a choice that
// the server no longer has stays in its list, marked, so that the page never turns to another by itself.
import { languageName, offer, ui } from "./dom.js";
import { pairs, serving } from "./models.js";
import { TASKS } from "./tasks.js";
import { recalled, remember, showResult } from "./work.js";

const LISTS = [ui.task, ui.model, ui.source, ui.target, ui.stored]; // whose entries come from the server
let shown; // the task whose controls and result are on the page

export const task = () => ui.task.value || "translate";
export const chosenModel = () => serving.find((model) => model.name === ui.model.value);

// From here on, the choices that the page made by default count as the user's.
export function pin() {
  for (const list of LISTS) if (list.value && !list.closest("[hidden]")) remember(list, task());
}

const named = (codes) =>
  [...new Set(codes)].map((code) => [code, languageName(code)]).sort((a, b) => a[1].localeCompare(b[1]));

// `known` has the values that the server has at all, where that is more than the entries.
function fill(list, entries, { label = String, known = entries.map(([value]) => value), otherwise = null } = {}) {
  const wanted = recalled(list, task());
  const gone = wanted && !known.includes(wanted) ? [[wanted, `${label(wanted)} (not available)`]] : [];
  offer(list, [...entries, ...gone], wanted ?? otherwise);
}

export function arrange() {
  const tasks = Object.entries(TASKS).filter(([, { fits }]) => serving.some(fits));
  fill(
    ui.task,
    tasks.map(([name, { label }]) => [name, label]),
    { label: (name) => TASKS[name].label },
  );
  const { fits, typed, drop, shows = [], arrange: own } = TASKS[task()];
  if (shown !== task()) enter((shown = task()));
  const hasLanguages = shows.includes("languages");
  const automatic = hasLanguages ? [["", "Best for the languages"]] : [];
  fill(ui.model, [...automatic, ...serving.filter(fits).map(({ name }) => [name, name])]);
  arrangeLanguages((hasLanguages && chosenModel()?.languages) || pairs.filter((group) => group.targets.length));

  const hasOptions = shows.includes("decoding") || ui.options.children.length;
  const parts = [task(), ...shows, typed && "typed", drop && "drop", hasOptions && "options", !drop?.isBatch && "copy"];
  parts.push(hasLanguages ? "" : "headings", shows.includes("decoding") && ui.search.value);
  for (const each of document.querySelectorAll("[data-for]")) {
    each.hidden = !each.dataset.for.split(" ").some((name) => parts.includes(name));
  }
  own?.(chosenModel());
}

function arrangeLanguages(groups) {
  const targetsOf = (source) =>
    groups
      .flatMap((group) => (!source || group.sources.includes(source) ? group.targets : []))
      .filter((code) => code !== source);
  const known = [...pairs, ...groups].flatMap(({ sources, targets }) => [...sources, ...targets]);
  const [sources, detect] = [named(groups.flatMap((group) => group.sources)), ["", "Detect the language"]];
  fill(ui.source, sources.length === 1 ? [...sources, detect] : [detect, ...sources], { label: languageName, known });
  fill(ui.target, named(targetsOf(ui.source.value)), { label: languageName, known, otherwise: "de" });
  ui.swap.hasPair = targetsOf(ui.target.value).includes(ui.source.value);
}

function enter(name) {
  const { hint = "", drop, controls = [], options = [] } = TASKS[name];
  ui.controls.replaceChildren(...controls);
  ui.options.replaceChildren(...options);
  ui.input.placeholder = hint;
  [ui.prompt.textContent, ui.kinds.textContent, ui.files.multiple] = [drop?.prompt, drop?.kinds, drop?.isBatch];
  for (const control of document.querySelectorAll("main :is(textarea, select, input[name])")) {
    if (LISTS.includes(control)) continue;
    const initial = control.options ? control.options[0].value : control.defaultValue;
    if (control.type === "checkbox") control.checked = Boolean(recalled(control, name));
    else control.value = recalled(control, name) ?? initial;
  }
  const stored = recalled(ui.stored);
  if (stored && ui.stored.value !== stored) ui.stored.add(new Option(stored, stored, false, true));
  showResult(name);
}
