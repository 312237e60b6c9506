// Runs requests as the controls change, and watches the server.
import { arrange, chosenModel, pin, task } from "./choices.js";
import { counted, element, ui } from "./dom.js";
import * as models from "./models.js";
import { curl, drawSeed, fields } from "./request.js";
import { inPageWords, json } from "./server.js";
import { TASKS } from "./tasks.js";
import { onFiles } from "./uploads.js";
import { keepResult, remember, workOf } from "./work.js";

const PAUSE = 400; // milliseconds without typing before a run
const WATCH = 2000; // milliseconds between two looks at the server
const LOOKS_A_LISTING = 15; // of those looks, one lists the models even if nothing is expected to change
const AWAY = "The server is away. Your text is kept, and the page will go on when the server is back.";
const OUT_OF_DATE = "Out of date: this result was made with other choices or another input. Press Run.";
const UNFINISHED = "Unfinished: this is only a part of the result. Press Run.";

let running, typing, keying;
let trouble = "away"; // the code of the last look's error
let isWaiting = false; // whether the request is to be sent again as soon as the server can take it
let looks = 0;
let active = null; // the task that is running

const work = () => workOf(task());
const hasInput = () => Boolean(TASKS[task()].drop ? work().uploads.length : ui.input.value.trim());

function notify(text, isError = false) {
  Object.assign(ui.notice, {
    textContent: inPageWords(text),
    hidden: !text,
    className: isError ? "failed" : "warning",
  });
}

// What the controls ask for, to compare with what a result answers.
function wanted() {
  try {
    return json({ ...fields(false), drop: work().uploads.at(-1)?.drop });
  } catch {
    return ""; // a run says what is wrong
  }
}

function describe() {
  const { uploads, request, state } = work();
  ui.count.textContent = !TASKS[task()].drop
    ? counted([...ui.input.value].length, "character")
    : uploads.length === 1
      ? uploads[0].path
      : counted(uploads.length, "file");
  ui.clear.disabled = !uploads.length;
  ui.termCount.textContent = ui.stored.value || ui.glossary.value.trim() ? "in use" : "";
  const isSet = (control) =>
    control.options ? control.selectedIndex > 0 : control.checked || control.value !== control.defaultValue;
  const set = [...ui.settings.querySelectorAll("input, select")].filter(
    (each) => !each.closest("[hidden]") && isSet(each),
  );
  ui.optionsSet.textContent = set
    .map((each) => `${each.parentElement.firstChild.data.trim()}: ${each.selectedOptions?.[0].label ?? each.value}`)
    .join(" · ");
  const hasResult = Boolean(state && ui.output.hasChildNodes());
  const doubt = !hasResult ? "" : request !== wanted() ? OUT_OF_DATE : state === "unfinished" ? UNFINISHED : "";
  Object.assign(ui.doubt, { textContent: doubt, hidden: !doubt });
  // The text would be replaced by a part of its translation, or by that of another.
  ui.swap.disabled = !ui.swap.hasPair || state === "running" || Boolean(doubt);
  ui.copy.disabled = !ui.output.textContent;
  let command = "";
  try {
    command = curl(fields(), uploads.at(-1)?.file);
  } catch {
    // A run says what is wrong.
  }
  if (ui.curl.textContent !== command) ui.curl.textContent = command; // it may be selected
  ui.copyCurl.disabled = !command || !hasInput();
}

function setBusy(isBusy) {
  if (!isBusy && document.activeElement === ui.stop) ui.run.focus();
  ui.stop.disabled = !isBusy;
  ui.output.ariaBusy = String(isBusy);
}

function end(state) {
  if (active) {
    workOf(active).state = state;
    keepResult(active);
  }
  active = null;
  setBusy(false);
}

function halt() {
  clearTimeout(typing);
  running?.abort();
  isWaiting = false;
  if (active) ui.timing.textContent = "Stopped";
  end("unfinished");
}

function stop() {
  if (ui.stop.disabled) return;
  halt();
  describe();
}

function clear(...parts) {
  for (const each of [ui.timing, ui.served, ...parts]) each.replaceChildren();
  Object.assign(work(), { state: null, warnings: [] });
  notify("");
}

// Why the chosen model cannot answer. The server would name whichever model it finds broken.
function absence() {
  const name = ui.model.value;
  if (name ? chosenModel() : models.serving.some(TASKS[task()].fits)) return "";
  if (!name) return "No model here can do this task now. “Models” below says why.";
  const { state, error } = models.listing(name) ?? { state: "gone" };
  return error
    ? `The model ${name} failed: ${error}`
    : `The model ${name} is ${state}. Wait for it, or choose another.`;
}

// A batch that `isContinued` keeps the files that are finished.
async function run({ isRetry = false, isContinued = isRetry } = {}) {
  halt();
  pin();
  if (hasInput() && (!models.serving.length || absence())) {
    isWaiting = true;
    notify(trouble ? "" : absence(), true);
    return describe();
  }
  if (isContinued && TASKS[task()].drop?.isBatch) clear();
  else (clear(ui.output, ui.downloads), drawSeed());
  if (!hasInput()) return (keepResult(task()), describe());
  const { signal } = (running = new AbortController());
  const began = performance.now();
  const elapsed = () => Math.round(performance.now() - began);
  let first;
  function onText() {
    first ??= elapsed();
    ui.timing.textContent = "";
    ui.copy.disabled = !ui.output.textContent;
  }
  active = task();
  Object.assign(work(), { request: wanted(), state: "running" });
  keepResult(active);
  setBusy(true);
  describe();
  if (chosenModel()?.state === "idle") ui.timing.textContent = "Loading the model…";
  try {
    const reply = await TASKS[active].run(fields(), { signal, onText, uploads: work().uploads, isContinued });
    if (signal.aborted) return;
    finish(reply, first, elapsed());
    end("done");
  } catch (error) {
    const mayPass = ["away", "unavailable", "unauthenticated", "not_found"].includes(error.code);
    if (mayPass && !signal.aborted) await look(true);
    if (signal.aborted) return;
    isWaiting = mayPass && Boolean(trouble || models.isLoading() || !isRetry);
    ui.timing.textContent = "";
    if (!trouble) notify(absence() || error.message, true);
    end("unfinished");
  }
  describe();
}

function finish({ model, version, usage, warnings = [], facts = [], error }, first, total) {
  const tokens = usage?.output_tokens;
  const speed = tokens && `${tokens} tokens · ${Math.round((1000 * tokens) / Math.max(total, 1))} tokens/s`;
  ui.served.textContent = [...facts, model && `${model}, version ${version}`].filter(Boolean).join(" · ");
  ui.timing.textContent = [first && `first text ${first} ms`, `total ${total} ms`, speed].filter(Boolean).join(" · ");
  work().warnings = warnings;
  notify(error || warnings.join("\n"), Boolean(error));
  if (models.serving.some(({ state }) => state === "idle")) looks = 0;
}

// Listing hundreds of models is not free, so most looks only ask whether the server is there.
async function look(isListing) {
  const key = ui.key.value;
  let message = "";
  try {
    if (!isListing) return void (await models.read("health/live"));
    if (await models.load()) arrange();
    trouble = null;
    if (!models.serving.length) message = "No model takes requests yet. The list of models below says why.";
  } catch (error) {
    if (key !== ui.key.value) return;
    trouble = error.code ?? "internal";
    message = trouble === "away" ? AWAY : error.message;
  }
  if (ui.banner.textContent !== message) Object.assign(ui.banner, { textContent: message, hidden: !message });
  if (ui.stop.disabled) describe();
}

async function refresh(isListing) {
  await look(isListing);
  if (isWaiting && !trouble) run({ isRetry: true });
}

async function watch() {
  const mayChange = trouble ? trouble !== "unauthenticated" : isWaiting || models.isLoading() || ui.models.open;
  if (!document.hidden || isWaiting || !looks) await refresh(looks++ % LOOKS_A_LISTING === 0 || mayChange);
  setTimeout(watch, WATCH);
}

// A text follows its controls. Uploads and tensors wait for Run.
function changed(pause) {
  pin();
  describe();
  clearTimeout(typing);
  if (TASKS[task()].isLive) typing = setTimeout(run, pause);
}

// A task that is left keeps what it has, and shows it again when it is chosen.
function turnTo(name) {
  halt();
  remember(ui.task, name, name);
  arrange();
  notify(work().warnings.join("\n"));
  describe();
}

function take(given) {
  if (!given.length) return notify("The folder has no files.", true);
  const takes = (name) => TASKS[name].drop && given.every(({ file }) => TASKS[name].drop.takes(file));
  const takers = [task(), ...Object.keys(TASKS)].filter(takes);
  const name = takers.find((each) => models.serving.some(TASKS[each].fits)) ?? takers[0] ?? "file";
  const { label, fits, drop } = TASKS[name];
  if (!models.serving.some(fits)) return notify(`No model here can ${label.toLowerCase()}.`, true);
  if (!drop.isBatch && given.length > 1) return notify("Drop one file at a time for this task.", true);
  turnTo(name);
  const before = work().uploads;
  for (const control of ui.options.querySelectorAll("[name]")) {
    const wasForOthers =
      drop.own?.includes(control.name) && before.at(-1)?.own?.[control.name] === control.value.trim();
    if (wasForOthers) remember(control, name, (control.value = ""));
  }
  if (!drop.isBatch && ui.downloads.hasChildNodes())
    ui.earlier.prepend(element("p", {}, element("span", {}, before[0]?.path), ...ui.downloads.children));
  const others = drop.isBatch ? before.filter((old) => !given.some(({ path }) => path === old.path)) : [];
  const now = Date.now();
  work().uploads = [...others, ...given.map((upload) => ({ ...upload, drop: now }))];
  run({ isContinued: true });
}

async function copy(button) {
  const source = ui[button.dataset.copy];
  try {
    await navigator.clipboard.writeText(
      source.querySelector(".segment") ? source.textContent.trim() : source.textContent,
    );
  } catch {
    // Browsers keep the clipboard API from plain HTTP on any host but localhost.
    getSelection().selectAllChildren(source);
    document.execCommand("copy");
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// Listeners on `main`, since a task brings controls of its own.
const main = document.querySelector("main");
main.addEventListener("change", ({ target }) => {
  if (target === ui.task) return turnTo(target.value);
  if (!target.options) return;
  remember(target, task());
  arrange();
  changed(0);
});
main.addEventListener(
  "input",
  ({ target }) => {
    if (!target.matches("textarea, input[name]")) return;
    remember(target, task(), target.type === "checkbox" ? target.checked : target.value);
    changed(PAUSE);
  },
  true,
);
for (const button of document.querySelectorAll("[data-copy]")) button.onclick = () => copy(button);
ui.run.onclick = () =>
  TASKS[task()].drop && !hasInput() ? ui.files.click() : run({ isContinued: work().state === "unfinished" });
ui.stop.onclick = stop;
ui.clear.onclick = () => {
  work().uploads = [];
  ui.earlier.replaceChildren();
  run();
};
document.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) ui.run.click();
  if (event.key === "Escape" && !event.isComposing) stop();
};
ui.swap.onclick = () => {
  remember(ui.input, task(), (ui.input.value = ui.output.textContent || ui.input.value));
  const [source, target] = [ui.target.value, ui.source.value];
  remember(ui.source, task(), source);
  remember(ui.target, task(), target);
  arrange();
  run();
};
ui.key.oninput = () => {
  clearTimeout(keying);
  keying = setTimeout(refresh, PAUSE, true);
};
addEventListener("pagehide", stop);
onFiles(take, (error) => notify(error.message, true));
arrange();
notify(work().warnings.join("\n"));
watch();
