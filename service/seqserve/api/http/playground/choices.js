// The lists of tasks, models and languages. Each offers only what goes with the choices before it.
import { element, offer, ui } from "./dom.js";
import { pairs, read, serving } from "./models.js";

const translates = (model) => model.kind === "generating" && model.languages.length > 0;
export const TASKS = {
  translate: {
    label: "Translate a text",
    path: "v1/translate",
    hint: "Type or paste a text, or drop a file",
    fits: translates,
  },
  file: { label: "Translate files", path: "v1/translate/file", isUpload: true, fits: translates },
  generate: {
    label: "Generate",
    path: "v1/generate",
    hint: "Type the model's input",
    fits: ({ kind }) => kind === "generating",
  },
  transcribe: { label: "Transcribe", path: "v1/transcribe", isUpload: true, fits: ({ kind }) => kind === "speech" },
  predict: {
    label: "Predict",
    path: "v1/predict",
    hint: "Type the inputs as JSON",
    fits: ({ kind }) => kind === "tensor",
  },
};
const MOST_EXAMPLE_VALUES = 5000;
const names = new Intl.DisplayNames(["en"], { type: "language", languageDisplay: "standard" });

export const wanted = {}; // what the user chose, by the list's id; it returns whenever it is on offer
export const task = () => ui.task.value || "translate";
export const chosenModel = () => serving.find((model) => model.name === ui.model.value);

export function languageName(code) {
  try {
    return names.of(code);
  } catch {
    return code; // a model's own code need not be a language's
  }
}

const named = (codes) =>
  [...new Set(codes)].map((code) => [code, languageName(code)]).sort((a, b) => a[1].localeCompare(b[1]));

export function arrange() {
  const fill = (select, entries, otherwise) => offer(select, entries, wanted[select.id] ?? (select.value || otherwise));
  const tasks = Object.entries(TASKS).filter(([, { fits }]) => serving.some(fits));
  fill(
    ui.task,
    tasks.map(([name, { label }]) => [name, label]),
  );
  const { fits, hint } = TASKS[task()];
  const automatic = fits === translates ? [["", "Best for the languages"]] : [];
  offer(ui.model, [...automatic, ...serving.filter(fits).map(({ name }) => [name, name])], wanted.model ?? "");

  const groups = (fits === translates && chosenModel()?.languages) || pairs.filter((group) => group.targets.length);
  const targetsOf = (source) =>
    groups
      .flatMap((group) => (!source || group.sources.includes(source) ? group.targets : []))
      .filter((code) => code !== source);
  const [sources, detect] = [named(groups.flatMap((group) => group.sources)), ["", "Detect the language"]];
  offer(ui.source, sources.length === 1 ? [...sources, detect] : [detect, ...sources], wanted.source ?? null);
  fill(ui.target, named(targetsOf(ui.source.value)), "de");
  ui.swap.disabled = !targetsOf(ui.target.value).includes(ui.source.value);

  for (const each of document.querySelectorAll("[data-for]")) {
    each.hidden = !each.dataset.for.split(" ").some((name) => name === task() || name === ui.search.value);
  }
  ui.input.placeholder = hint ?? "";
  ui.files.multiple = task() === "file";
  if (task() === "predict") explain(chosenModel());
}

// Only a worker knows a tensor model's inputs, so asking for those of an idle model loads it.
async function explain(model) {
  let { inputs } = model;
  if (!inputs.length) {
    ui.example.disabled = true;
    ui.signature.textContent = "Loading the model, to learn its inputs…";
    inputs = await read(`v2/models/${encodeURIComponent(model.name)}`).then(
      (reply) => JSON.parse(reply).inputs,
      () => null,
    );
    if (!inputs || model !== chosenModel()) return; // a change of its state brings us here again
  }
  const line = ({ name, datatype, shape, optional }) =>
    `${JSON.stringify(name)}: ${datatype} ${shape ? `[${shape.map((size) => (size < 0 ? "any" : size)).join(", ")}]` : "of any shape"}` +
    (optional ? ", optional" : "");
  ui.signature.replaceChildren(
    "A JSON object of nested lists:",
    ...inputs.map((input) => element("code", {}, line(input))),
  );
  const needed = inputs.filter((input) => !input.optional);
  const size = ({ shape }) => (shape ?? []).reduce((product, each) => product * Math.abs(each), 1);
  ui.example.disabled = needed.some((input) => size(input) > MOST_EXAMPLE_VALUES);
  ui.example.onclick = () => {
    ui.input.value = JSON.stringify(
      Object.fromEntries(needed.map(({ name, datatype, shape }) => [name, example(datatype, shape ?? [1])])),
    );
    ui.input.dispatchEvent(new Event("input"));
    ui.input.focus();
  };
}

function example(datatype, [size, ...rest]) {
  if (size !== undefined) return Array(Math.abs(size)).fill(example(datatype, rest));
  return { BOOL: true, BYTES: "text" }[datatype] ?? (datatype.includes("INT") ? 1 : 0.5);
}
