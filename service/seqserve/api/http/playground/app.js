// Runs requests as the controls change, and watches the server.
import { arrange, chosenModel, task, TASKS, wanted } from "./choices.js";
import { counted, ui } from "./dom.js";
import * as models from "./models.js";
import { curl, drawSeed, fields } from "./request.js";
import { clear, RUNNERS } from "./tasks.js";
import { isRecording, onFiles } from "./uploads.js";

const PAUSE = 400; // milliseconds without typing before a run
const WATCH = 2000; // milliseconds between two looks at the server
const LOOKS_A_LISTING = 15; // of those looks, one lists the models even if nothing is expected to change
const AWAY = "The server is away. Your text is kept, and the page will go on when the server is back.";

const uploads = { file: [], transcribe: [] };
let running, typing, keying;
let trouble = "away"; // the code of the last look's error
let isWaiting = false; // whether the request is to be sent again as soon as the server can take it
let looks = 0;

const hasInput = () => Boolean(uploads[task()]?.length ?? ui.input.value.trim());

function notify(text, isError = false) {
  Object.assign(ui.notice, { textContent: text, hidden: !text, className: isError ? "failed" : "warning" });
}

function describe() {
  const own = uploads[task()];
  ui.count.textContent = !own
    ? counted([...ui.input.value].length, "character")
    : own.length === 1
      ? own[0].path
      : counted(own.length, "file");
  ui.termCount.textContent = ui.stored.value || ui.glossary.value.trim() ? "in use" : "";
  let command = "";
  try {
    command = curl(fields(), own?.[0]?.file);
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
  ui.copy.disabled = !ui.output.textContent;
}

function halt() {
  clearTimeout(typing);
  running?.abort();
  isWaiting = false;
  setBusy(false);
}

function stop() {
  if (ui.stop.disabled) return;
  halt();
  ui.timing.textContent = "Stopped";
}

function reset() {
  clear();
  halt();
  notify("");
}

async function run(isRetry = false) {
  if (isRetry && task() === "file") notify("");
  else reset();
  isWaiting = !models.serving.length;
  drawSeed();
  describe();
  if (isWaiting || !hasInput()) return;
  const { signal } = (running = new AbortController());
  const began = performance.now();
  const elapsed = () => Math.round(performance.now() - began);
  let first;
  function onText() {
    first ??= elapsed();
    ui.timing.textContent = "";
    ui.copy.disabled = !ui.output.textContent;
  }
  setBusy(true);
  if (chosenModel()?.state === "idle") ui.timing.textContent = "Loading the model…";
  try {
    finish(await RUNNERS[task()](fields(), { signal, onText, uploads: uploads[task()] }), first, elapsed());
  } catch (error) {
    const mayPass = ["away", "unavailable", "unauthenticated"].includes(error.code);
    if (mayPass && !signal.aborted) await look(true);
    if (signal.aborted) return;
    isWaiting = mayPass && Boolean(trouble || models.isLoading() || !isRetry);
    ui.timing.textContent = "";
    if (!trouble) notify(error.message, true);
  }
  setBusy(false);
}

function finish({ model, version, usage, warnings = [], facts = [] }, first, total) {
  const tokens = usage?.output_tokens;
  const speed = tokens && `${tokens} tokens · ${Math.round((1000 * tokens) / Math.max(total, 1))} tokens/s`;
  ui.served.textContent = [...facts, model && `${model}, version ${version}`].filter(Boolean).join(" · ");
  ui.timing.textContent = [first && `first text ${first} ms`, `total ${total} ms`, speed].filter(Boolean).join(" · ");
  notify(warnings.join("\n"));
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
  if (isWaiting && !trouble) run(true);
}

async function watch() {
  const mayChange = trouble ? trouble !== "unauthenticated" : isWaiting || models.isLoading() || ui.models.open;
  if (!document.hidden || isWaiting || !looks) await refresh(looks++ % LOOKS_A_LISTING === 0 || mayChange);
  setTimeout(watch, WATCH);
}

// A text follows its controls. Uploads and tensors wait for Run.
function changed(pause) {
  describe();
  clearTimeout(typing);
  if (task() === "translate" || task() === "generate") typing = setTimeout(run, pause);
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

for (const select of document.querySelectorAll("select")) {
  select.onchange = () => {
    wanted[select.id] = select.value;
    if (select === ui.task) reset();
    arrange();
    changed(0);
  };
}
for (const control of [ui.input, ui.glossary, ...document.querySelectorAll("input[name]")])
  control.oninput = () => changed(PAUSE);
for (const button of document.querySelectorAll("[data-copy]")) button.onclick = () => copy(button);
ui.run.onclick = () => (TASKS[task()].isUpload && !hasInput() ? ui.files.click() : run());
ui.stop.onclick = stop;
document.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) ui.run.click();
  if (event.key === "Escape" && !event.isComposing) stop();
};
ui.swap.onclick = () => {
  ui.input.value = ui.output.textContent || ui.input.value;
  Object.assign(wanted, { source: ui.target.value, target: ui.source.value });
  arrange();
  run();
};
ui.key.oninput = () => {
  clearTimeout(keying);
  keying = setTimeout(refresh, PAUSE, true);
};
onFiles(
  (given) => {
    const name = given.every(({ file }) => isRecording(file)) ? "transcribe" : "file";
    if (!given.length) return notify("The folder has no files.", true);
    if (!models.serving.some(TASKS[name].fits))
      return notify(`No model here can ${name === "file" ? "translate" : "transcribe"}.`, true);
    if (name === "transcribe" && given.length > 1) return notify("Drop one recording at a time.", true);
    [wanted.task, uploads[name]] = [name, given];
    arrange();
    run();
  },
  (error) => notify(error.message, true),
);
arrange();
watch();
