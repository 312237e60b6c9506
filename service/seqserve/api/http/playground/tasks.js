// Each task's requests, and how its results are shown. A task gives the reply that the page's footers describe.
import { languageName, TASKS } from "./choices.js";
import { counted, element, ui } from "./dom.js";
import { form, json, translatedName } from "./request.js";
import { ask, stream } from "./server.js";
import { clock, srt, vtt } from "./subtitles.js";

const CUT = "The output was cut at its length limit.";
const FILE_FAULTS = ["invalid_request", "too_large", "internal"]; // which do not keep the other files from their turn

const rows = new Map(); // of the files in the output
let addresses = []; // of the downloads

export function clear() {
  for (const each of [ui.output, ui.timing, ui.served, ui.downloads]) each.replaceChildren();
  for (const address of addresses) URL.revokeObjectURL(address);
  addresses = [];
  rows.clear();
}

function download(label, name, content) {
  // As anything but bytes, a translated page that was opened and not saved would run with this page's rights.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  addresses.push(href);
  return element("a", { href, download: name, className: "button", ariaLabel: `Download ${name}` }, label);
}

// The style sheet writes the flags after the text, so that they are not copied with it.
function flagged(text, flags) {
  const names = flags.join(", ").replaceAll("_", " ");
  return flags.length ? element("mark", { title: names }, text) : text;
}

function streamText({ path }, fields, { signal, onText }) {
  return stream(path, json({ ...fields, stream: true }), signal, (delta) => {
    ui.output.append(delta.text);
    onText();
  });
}

async function translate(fields, run) {
  const reply = await streamText(TASKS.translate, fields, run);
  const [result] = reply.translations;
  if (result.flagged.length) {
    const points = [...result.text];
    const between = (start, end) => points.slice(start, end).join("");
    let done = 0;
    ui.output.replaceChildren();
    for (const { start, end, flags } of result.flagged) {
      ui.output.append(between(done, start), flagged(between(start, end), flags));
      done = end;
    }
    ui.output.append(between(done));
  }
  const route = [
    !fields.source && `from ${languageName(result.source)}`,
    result.via && `through ${languageName(result.via)}`,
  ];
  return { ...reply, warnings: result.warnings, facts: route };
}

async function generate(fields, run) {
  const reply = await streamText(TASKS.generate, fields, run);
  const [output] = reply.outputs;
  return { ...reply, warnings: [...(output.warnings ?? []), ...(output.finish_reason === "length" ? [CUT] : [])] };
}

async function predict(fields, { signal }) {
  try {
    JSON.parse(fields.inputs);
  } catch (error) {
    throw new Error(`The inputs are not JSON. ${error.message}`);
  }
  const reply = await ask(TASKS.predict.path, json(fields), signal);
  signal.throwIfAborted();
  const [head, outputs] = reply.split(/,"outputs":(.*)}$/s); // they come last, and are shown as they were written
  ui.output.textContent = outputs;
  return JSON.parse(`${head}}`);
}

async function transcribe(fields, { signal, onText, uploads: [{ file }] }) {
  const reply = await stream(TASKS.transcribe.path, form({ ...fields, stream: true }, file), signal, (segment) => {
    const line = element("div", { className: "segment" }, flagged(segment.text, segment.flags));
    line.dataset.start = clock(segment.start).replace(/^00:|..$/g, "");
    ui.output.append(line);
    onText();
  });
  const stem = file.name.replace(/\.[^.]*$/, "");
  if (reply.segments.length) {
    ui.downloads.append(
      download("SRT", `${stem}.srt`, srt(reply.segments)),
      download("WebVTT", `${stem}.vtt`, vtt(reply.segments)),
    );
  }
  const warnings = reply.segments.length || reply.warnings.length ? reply.warnings : ["No speech was found."];
  return { ...reply, warnings, facts: [reply.language && languageName(reply.language)] };
}

// After an interruption, the files that were finished stay.
async function file(fields, { signal, uploads }) {
  const show = (upload, ...parts) => rows.get(upload).replaceChildren(element("strong", {}, upload.path), ...parts);
  for (const upload of uploads.filter((each) => !rows.has(each))) {
    rows.set(upload, ui.output.appendChild(element("div", { className: "file" })));
    show(upload);
  }
  let reply;
  for (const upload of uploads.filter((each) => !rows.get(each).dataset.finished)) {
    const progress = element("progress", { ariaLabel: upload.path });
    show(upload, progress);
    try {
      const body = form({ ...fields, stream: true }, upload.file);
      reply = await stream(TASKS.file.path, body, signal, ({ done, total }) => (progress.value = done / total));
      const content = Uint8Array.from(atob(reply.content), (character) => character.charCodeAt(0));
      show(
        upload,
        download("Download", translatedName(upload.file.name, reply.source, fields.target), content),
        ...findings(reply, fields),
      );
    } catch (error) {
      progress.remove();
      if (signal.aborted || !FILE_FAULTS.includes(error.code)) throw error;
      show(upload, element("p", { className: "failed" }, error.message));
    }
    rows.get(upload).dataset.finished = true;
  }
  return { model: reply?.model, version: reply?.version };
}

function findings({ units, flagged: faulty, warnings }, { target }) {
  const items = faulty.map(({ unit, flags, warnings }) =>
    element("li", {}, flagged(unit, flags), ` ${warnings.join(" ")}`),
  );
  return [
    element("p", { className: "quiet" }, `${counted(units, "unit")} into ${languageName(target)}`),
    ...warnings.map((warning) => element("p", { className: "warning" }, warning)),
    ...(items.length
      ? [
          element(
            "details",
            { open: items.length <= 3 },
            element("summary", {}, `${items.length} to check`),
            element("ul", {}, ...items),
          ),
        ]
      : []),
  ];
}

export const RUNNERS = { translate, file, generate, transcribe, predict };
