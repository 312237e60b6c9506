// Files that are chosen, or dropped anywhere on the page.
import { ui } from "./dom.js";

const MOST_FILES = 1000;

export const isRecording = (file) =>
  (/^(audio|video)\//.test(file.type) && !/\.ts$/i.test(file.name)) || // Qt's .ts passes for video
  /\.(wav|mp3|flac|og[ga]|opus|m4a|webm)$/i.test(file.name);

// `take` gets a list of { path, file }, and `refuse` an error.
export function onFiles(take, refuse) {
  const plain = (files) => [...files].map((file) => ({ path: file.name, file }));
  ui.files.onchange = () => {
    if (ui.files.files.length) take(plain(ui.files.files));
    ui.files.value = ""; // so that a file can be chosen again after an edit
  };
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  document.ondragover = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    document.body.classList.remove("dragging");
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    if (entries.some((entry) => entry.isDirectory)) walk(entries, []).then(take, refuse);
    else take(plain(event.dataTransfer.files));
  };
}

async function walk(entries, found) {
  for (const entry of entries.filter(({ name }) => !name.startsWith("."))) {
    if (entry.isFile) {
      if (found.length === MOST_FILES)
        throw new Error(`The page takes ${MOST_FILES} files at once; use \`seqserve translate\` for more.`);
      found.push({ path: entry.fullPath.slice(1), file: await new Promise((done, fail) => entry.file(done, fail)) });
      continue;
    }
    const reader = entry.createReader();
    for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length;)
      await walk(some, found);
  }
  return found.sort((a, b) => (a.path < b.path ? -1 : 1));
}
