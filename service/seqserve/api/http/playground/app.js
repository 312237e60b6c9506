// Addresses are relative, so the page also works behind a proxy that adds a path.
const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const names = new Intl.DisplayNames(["en"], { type: "language", languageDisplay: "standard" });
const TASKS = {
  translate: { label: "Translate", hint: "Type or paste a text", fits: (model) => model.languages.length > 0 },
  generate: { label: "Generate", hint: "Type the model's input", fits: (model) => model.kind === "generating" },
  predict: { label: "Predict", hint: "Type the inputs as JSON", fits: (model) => model.kind === "tensor" },
};
const PAUSE = 400; // milliseconds without typing before a run

let models = [];
let running, typing, reloading;

function headers() {
  const key = ui.key.value.trim();
  return { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
}

async function call(path, options) {
  const response = await fetch(path, { headers: headers(), ...options });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({ error: `The server answered with status ${response.status}.` }));
  throw new Error(response.status === 401 ? "Enter a valid API key at the top of the page." : reply.error);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const blocks = (rest + read.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) => block.split("\n").find((line) => line.startsWith(name))?.slice(name.length);
      if (field("data:")) yield [field("event:").trim(), JSON.parse(field("data:"))];
    }
  }
}

function notify(text, isError = false) {
  Object.assign(ui.notice, { textContent: text, hidden: !text, className: isError ? "error" : "" });
}

function offer(select, entries, wanted = select.value) {
  select.replaceChildren(...entries.map(([value, label]) => new Option(label, value, false, value === wanted)));
}

function languageEntries(codes) {
  const name = (code) => {
    try {
      return names.of(code);
    } catch {
      return code; // a model's own code need not be a language's
    }
  };
  return [...new Set(codes)].map((code) => [code, name(code)]).sort((a, b) => a[1].localeCompare(b[1]));
}

const fitting = () => models.filter((model) => TASKS[ui.task.value]?.fits(model));
const chosen = () => fitting().filter((model) => !ui.model.value || model.name === ui.model.value);

function targetsOf(source) {
  const groups = chosen().flatMap((model) => model.languages).filter((group) => !source || group.sources.includes(source));
  return groups.flatMap((group) => group.targets).filter((code) => code !== source);
}

// Each list offers only what goes with the choices before it.
function arrange(source = ui.source.value, target = ui.target.value || "de") {
  const tasks = Object.entries(TASKS).filter(([, task]) => models.some(task.fits));
  offer(ui.task, tasks.map(([name, task]) => [name, task.label]));
  const task = ui.task.value || "translate";
  const automatic = task === "translate" ? [["", "Best for the languages"]] : [];
  offer(ui.model, [...automatic, ...fitting().map((model) => [model.name, model.name])]);
  const sources = languageEntries(chosen().flatMap((model) => model.languages.flatMap((group) => group.sources)));
  offer(ui.source, sources.length === 1 ? sources : [["", "Detect the language"], ...sources], source);
  offer(ui.target, languageEntries(targetsOf(ui.source.value)), target);
  ui.swap.disabled = !targetsOf(ui.target.value).includes(ui.source.value);
  for (const element of document.querySelectorAll("[data-for]")) element.hidden = !element.dataset.for.includes(task);
  const inputs = task === "predict" && chosen()[0].inputs.map((input) => `"${input.name}": [${input.shape ?? ""}]`);
  ui.input.placeholder = TASKS[task].hint + (inputs ? `, as nested lists of these shapes: {${inputs.join(", ")}}` : "");
  describe();
}

// The request's JSON. Tensors stay as they were typed, since JavaScript would round large integers.
function body() {
  const model = ui.model.value || undefined;
  if (ui.task.value === "predict") return `{"model":${JSON.stringify(model)},"inputs":${ui.input.value.trim() || "{}"}}`;
  const translation = {
    text: ui.input.value,
    source: ui.source.value || undefined,
    target: ui.target.value,
    format: ui.format.value === "html" ? "html" : undefined,
  };
  const fields = ui.task.value === "generate" ? { input: ui.input.value } : translation;
  return JSON.stringify({ ...fields, model, ...JSON.parse(ui.search.value) });
}

function describe() {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  ui.count.textContent = `${[...ui.input.value].length.toLocaleString("en")} characters`;
  ui.curl.textContent = [
    `curl ${quoted(new URL(`v1/${ui.task.value || "translate"}`, location.href).href)}`,
    "-H 'Content-Type: application/json'",
    ...(ui.key.value.trim() ? ['-H "Authorization: Bearer $SEQSERVE_API_KEY"'] : []),
    `-d ${quoted(body())}`,
  ].join(" \\\n  ");
}

async function run() {
  clearTimeout(typing);
  running?.abort();
  if (!models.length) return;
  const { signal } = (running = new AbortController());
  for (const element of [ui.output, ui.timing, ui.served]) element.textContent = "";
  notify("");
  ui.output.ariaBusy = String(ui.input.value !== "");
  if (!ui.input.value) return;
  const began = performance.now();
  const elapsed = () => Math.round(performance.now() - began);
  const streams = ui.task.value !== "predict";
  try {
    const content = streams ? JSON.stringify({ ...JSON.parse(body()), stream: true }) : body();
    const response = await call(`v1/${ui.task.value}`, { method: "POST", body: content, signal });
    let first;
    for await (const [name, event] of streams ? events(response) : [["result", await response.json()]]) {
      if (signal.aborted) return;
      if (name === "error") throw new Error(event.error);
      if (name === "result") return finish(event, first, elapsed());
      first ??= elapsed();
      ui.output.append(event.text);
    }
    throw new Error("The answer ended early. Run it again.");
  } catch (error) {
    if (!signal.aborted) notify(error.message, true);
  } finally {
    if (!signal.aborted) ui.output.ariaBusy = "false";
  }
}

function finish(reply, first, total) {
  const result = reply.translations?.[0] ?? reply.outputs[0];
  const tokens = reply.usage?.output_tokens;
  if (!reply.usage) ui.output.textContent = JSON.stringify(reply.outputs);
  const detected = reply.translations && !ui.source.value && `from ${languageEntries([result.source])[0][1]}`;
  ui.served.textContent = [detected, `${reply.model}, version ${reply.version}`].filter(Boolean).join(" · ");
  const speed = tokens && `${tokens} tokens · ${Math.round((1000 * tokens) / Math.max(total, 1))} tokens/s`;
  ui.timing.textContent = [first && `first text ${first} ms`, `total ${total} ms`, speed].filter(Boolean).join(" · ");
  const cut = result?.finish_reason === "length" ? ["The output was cut at its length limit."] : [];
  notify((result?.warnings ?? cut).join("\n"));
}

async function load() {
  clearTimeout(reloading);
  const key = ui.key.value;
  try {
    const reply = await (await call("v1/models")).json();
    if (key !== ui.key.value) return;
    models = reply.models.filter((model) => model.state === "ready");
    notify(models.length ? "" : "No model is ready yet. `seqserve models` says why.");
    if (!models.length) reloading = setTimeout(load, 2000);
  } catch (error) {
    if (key !== ui.key.value) return;
    models = [];
    notify(error.message, true);
  }
  arrange();
  run();
}

async function copy(button) {
  const element = ui[button.dataset.copy];
  try {
    await navigator.clipboard.writeText(element.textContent);
  } catch {
    // Browsers keep the clipboard API from plain HTTP on any host but localhost.
    getSelection().selectAllChildren(element);
    document.execCommand("copy");
  }
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

for (const select of document.querySelectorAll("select")) {
  select.onchange = () => {
    arrange();
    run();
  };
}
for (const button of document.querySelectorAll("[data-copy]")) button.onclick = () => copy(button);
ui.run.onclick = () => (models.length ? run() : load());
ui.input.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) ui.run.click();
};
ui.input.oninput = () => {
  describe();
  clearTimeout(typing);
  if (ui.task.value !== "predict") typing = setTimeout(run, PAUSE);
};
ui.swap.onclick = () => {
  ui.input.value = ui.output.textContent || ui.input.value;
  arrange(ui.target.value, ui.source.value);
  run();
};
ui.key.oninput = () => {
  sessionStorage.setItem("key", ui.key.value);
  clearTimeout(reloading);
  reloading = setTimeout(load, PAUSE);
};
ui.key.value = sessionStorage.getItem("key") ?? "";
load();
