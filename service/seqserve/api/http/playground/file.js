// The task "Translate files". Each file has a row, which records the request that it answers.
import { counted, element, field, languageName, ui } from "./dom.js";
import { blobs, download, flagged } from "./results.js";
import { form, inPageWords, stream } from "./server.js";
import { translates } from "./translate.js";
import { isRecording } from "./uploads.js";
import { zip } from "./zip.js";

const FILE_FAULTS = ["invalid_request", "too_large", "internal", "unreadable"]; // which do not stop the other files
const OWN = ["columns", "format", "encoding"]; // options that describe the files of one drop

export const file = {
  label: "Translate files",
  path: "v1/translate/file",
  fits: translates,
  drop: {
    prompt: "Drop files or a folder here, or choose files",
    kinds: "Word, subtitles, Markdown, HTML, CSV, text, or an app's messages",
    takes: (given) => !isRecording(given),
    isBatch: true,
    own: OWN,
  },
  shows: ["languages", "glossary", "decoding", "checks"],
  options: [
    field("Columns of a CSV", { name: "columns", placeholder: "title,description" }),
    field("File format", { name: "format", placeholder: "By its name" }),
    field("Encoding", { name: "encoding", placeholder: "As it declares" }),
  ],
  savedAs: (name, { source, target }) => translatedName(name, source, target),
  run,
};

// en.json becomes de.json, and guide.docx guide.de.docx.
function translatedName(name, source, target) {
  const [, stem, suffix] = name.match(/^(.*?)(\.[^.]*)?$/s);
  return `${stem === source ? "" : `${stem}.`}${target}${suffix === ".pot" ? ".po" : (suffix ?? "")}`;
}

// A run that is continued, after an interruption or a further drop, leaves the rows that answer their request.
async function run(fields, { signal, uploads, isContinued }) {
  const part = (isOwn) => Object.fromEntries(Object.entries(fields).filter(([name]) => OWN.includes(name) === isOwn));
  const latest = Math.max(...uploads.map(({ drop }) => drop));
  for (const upload of uploads) if (upload.drop === latest) upload.own = part(true);
  const request = ({ own, path, drop }) =>
    `${drop} ${path} ${new URLSearchParams(own)} ${JSON.stringify(part(false), digits)}`;
  const earlier = new Map([...ui.output.children].map((row) => [row.dataset.request, row]));
  const blank = ({ path }) => element("div", { className: "file" }, element("strong", {}, path));
  const rows = uploads.map((upload) => (isContinued && earlier.get(request(upload))) || blank(upload));
  ui.output.replaceChildren(...rows);
  ui.downloads.replaceChildren();
  let reply;
  try {
    for (const [index, upload] of uploads.entries()) {
      if (rows[index].dataset.request) continue;
      reply = (await fill(rows[index], upload, { ...part(false), ...upload.own }, signal)) ?? reply;
      rows[index].dataset.request = request(upload);
    }
  } finally {
    if (!signal.aborted) await offerAll(fields.target, signal);
  }
  const failed = ui.output.querySelectorAll(".failed");
  const error = failed.length && `${failed.length} of ${counted(rows.length, "file")} failed. ${failed[0].textContent}`;
  return { model: reply?.model, version: reply?.version, error };
}

const digits = (_, value) => (typeof value === "bigint" ? `${value}` : value);

async function fill(row, upload, fields, signal) {
  const progress = row.appendChild(element("progress", { ariaLabel: upload.path }));
  signal.addEventListener("abort", () => progress.remove());
  try {
    const body = await form({ ...fields, stream: true }, upload.file);
    const reply = await stream(file.path, body, signal, ({ done, total }) => (progress.value = done / total));
    const content = Uint8Array.from(atob(reply.content), (character) => character.charCodeAt(0));
    const link = download("Download", translatedName(upload.file.name, reply.source, fields.target), content);
    link.dataset.path = upload.path.slice(0, -upload.file.name.length) + link.download;
    row.append(link, ...findings(reply, fields));
    return reply;
  } catch (error) {
    if (signal.aborted || !FILE_FAULTS.includes(error.code)) throw error;
    row.append(element("p", { className: "failed" }, inPageWords(error.message)));
  } finally {
    progress.remove();
  }
}

// A browser saves a single download without its folders, and an archive keeps them.
async function offerAll(target, signal) {
  const files = [...ui.output.querySelectorAll("a[download]")].map((link) => [link.dataset.path, blobs.get(link.href)]);
  if (files.length < 2 && !files[0]?.[0].includes("/")) return;
  const archive = await zip(files);
  if (!signal.aborted) ui.downloads.replaceChildren(download("Download all", `translated.${target}.zip`, archive));
}

function findings({ units, flagged: faulty, skipped = [], warnings }, fields) {
  const list = (summary, isOpen, items) =>
    items.length && element("details", { open: isOpen }, element("summary", {}, summary), element("ul", {}, ...items));
  const doubtful = faulty.map(({ unit, flags, warnings }) =>
    element("li", {}, flagged(unit, flags), ` ${warnings.join(" ")}`),
  );
  const left = skipped.map(({ unit, text }) => element("li", {}, `${unit}: ${text}`));
  const own = OWN.filter((name) => fields[name]).map((name) => ` · ${name} ${fields[name]}`);
  return [
    element("p", { className: "quiet" }, `${counted(units, "unit")} into ${languageName(fields.target)}`, ...own),
    ...warnings.map((warning) => element("p", { className: "warning" }, inPageWords(warning))),
    list(`${doubtful.length} to check`, doubtful.length <= 3, doubtful),
    list(`${left.length} left untranslated`, false, left),
  ].filter(Boolean);
}
