// What the server has: its models with their states, its language pairs, and its stored glossaries.
import { counted, element, offer, ui } from "./dom.js";
import { ask } from "./server.js";

const STATES = ["failed", "loading", "ready", "idle", "unloaded"];
const PATIENCE = 10_000; // milliseconds

let listed = [];
let lastReply;
export let serving = []; // those that take requests, idle ones included
export let pairs = []; // over all models, also through a third language

export const read = (path) => ask(path, undefined, AbortSignal.timeout(PATIENCE));
export const listing = (name) => listed.find((model) => model.name === name);
export const isLoading = () => listed.some((model) => model.state === "loading");

// Gives whether anything has changed.
export async function load() {
  const reply = await read("v1/models");
  if (reply === lastReply) return false;
  const { models } = JSON.parse(reply);
  // After a restart the choices stay as they were, until their models are back.
  const isReturning = (model) =>
    model.state === "loading" && !model.kind && serving.some(({ name }) => name === model.name);
  if (!models.some(isReturning)) {
    pairs = JSON.parse(await read("languages")).map(({ code, targets }) => ({ sources: [code], targets }));
    serving = models.filter((model) => model.kind);
  }
  [listed, lastReply] = [models, reply];
  ui.models.open ||= !serving.length;
  tabulate();
  return true;
}

function tabulate() {
  const having = (state) => listed.filter((model) => model.state === state);
  const present = STATES.filter((state) => having(state).length);
  ui.states.replaceChildren(
    ...present.map((state) => element("span", { className: state }, `${having(state).length} ${state}`)),
  );
  const words = ui.filter.value.trim().toLowerCase();
  const found = STATES.flatMap(having).filter((model) => `${model.name} ${model.state}`.toLowerCase().includes(words));
  ui.table.replaceChildren(...found.map(row));
}

function row(model) {
  const facts = [
    model.version && `version ${model.version}`,
    model.kind,
    model.runtime,
    model.state === "idle" && "loads when asked",
  ];
  const others = model.versions.filter(({ version, error }) => error && version !== model.version);
  const faults = [model.error, ...others.map(({ version, error }) => `Version ${version}: ${error}`)];
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, model.name),
    element("td", { className: model.state }, model.state),
    element(
      "td",
      {},
      element("p", { className: "quiet" }, facts.filter(Boolean).join(" · ")),
      ...faults.map((fault) => fault && element("p", { className: "failed" }, fault)),
      ...model.warnings.map((warning) => element("p", { className: "warning" }, warning)),
    ),
  );
}

async function listGlossaries() {
  const { glossaries } = JSON.parse(await read("v1/glossaries"));
  const label = ({ id, name, pairs }) =>
    `${name || id} (${counted(
      pairs.reduce((sum, pair) => sum + pair.entry_count, 0),
      "term",
    )})`;
  offer(ui.stored, [["", "None"], ...glossaries.map((glossary) => [glossary.id, label(glossary)])]);
}

ui.filter.oninput = tabulate;
ui.terms.ontoggle = () => ui.terms.open && listGlossaries().catch(() => {}); // the banner says why
