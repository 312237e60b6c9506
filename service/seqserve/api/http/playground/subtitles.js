// Cues as SRT and WebVTT, written as `seqserve transcribe` writes them: what was said opens no tag or cue.
export function clock(seconds, point = ".") {
  const milliseconds = Math.round(seconds * 1000);
  const hours = String(Math.floor(milliseconds / 3_600_000)).padStart(2, "0");
  return hours + new Date(milliseconds).toISOString().slice(13, 23).replace(".", point);
}

const block = ({ start, end }, point, text) => `${clock(start, point)} --> ${clock(end, point)}\n${text}\n\n`;

// SRT has no escapes, so a word joiner, which has no width, breaks up what would be markup.
export function srt(cues) {
  const inert = (text) => text.replace(/<(?=[/\p{L}\p{N}_])|\{(?=\\)|--(?=>)/gu, "$&\u2060");
  return cues.map((cue, index) => `${index + 1}\n${block(cue, ",", inert(cue.text))}`).join("");
}

export function vtt(cues) {
  const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  return `WEBVTT\n\n${cues.map((cue) => block(cue, ".", escaped(cue.text))).join("")}`;
}

export const txt = (segments) => segments.map(({ text }) => `${text.trim().replace(/\s+/g, " ")}\n`).join("");
