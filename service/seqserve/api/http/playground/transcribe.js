// The task "Transcribe".
import { element, field, languageName, ui } from "./dom.js";
import { download, flagged } from "./results.js";
import { form, stream } from "./server.js";
import { clock, srt, txt, vtt } from "./subtitles.js";
import { isRecording } from "./uploads.js";

export const transcribe = {
  label: "Transcribe",
  path: "v1/transcribe",
  fits: ({ kind }) => kind === "speech",
  drop: {
    prompt: "Drop a recording here, or choose one",
    kinds: "WAV, MP3, FLAC, Ogg, M4A or a video",
    takes: isRecording,
  },
  shows: ["decoding"],
  controls: [
    field("Spoken language", { id: "language", name: "language", placeholder: "Detected", size: 10 }),
    field("Write", { id: "write", name: "task" }, { "": "What is said", translate: "English" }),
  ],
  options: [field("Prompt", { name: "prompt", placeholder: "Names to spell" })],
  run,
};

async function run(fields, { signal, onText, uploads: [{ file }] }) {
  const body = await form({ ...fields, stream: true, cues: true }, file);
  const reply = await stream(transcribe.path, body, signal, (segment) => {
    const line = element("div", { className: "segment" }, flagged(segment.text, segment.flags));
    line.dataset.start = clock(segment.start).replace(/^00:|..$/g, "");
    ui.output.append(line);
    onText();
  });
  const stem = file.name.replace(/\.[^.]*$/, "");
  if (reply.segments.length) {
    ui.downloads.append(
      download("Text", `${stem}.txt`, txt(reply.segments)),
      download("SRT", `${stem}.srt`, srt(reply.cues)),
      download("WebVTT", `${stem}.vtt`, vtt(reply.cues)),
    );
  }
  const warnings = reply.segments.length || reply.warnings.length ? reply.warnings : ["No speech was found."];
  return { ...reply, warnings, facts: [reply.language && languageName(reply.language)] };
}
