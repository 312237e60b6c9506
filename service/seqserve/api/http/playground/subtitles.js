// Segments as SRT and WebVTT, written as `seqserve transcribe` writes them: what was said opens no tag or cue.
export function clock(seconds, point = ".") {
  const milliseconds = Math.round(seconds * 1000);
  const hours = String(Math.floor(milliseconds / 3_600_000)).padStart(2, "0");
  return hours + new Date(milliseconds).toISOString().slice(13, 23).replace(".", point);
}

const cue = ({ start, end }, point, text) =>
  `${clock(start, point)} --> ${clock(end, point)}\n${text.trim().replace(/\s+/g, " ")}\n\n`;

// SRT has no escapes, so a word joiner, which has no width, breaks up what would be markup.
export function srt(segments) {
  const inert = (text) => text.replace(/<(?=[/\p{L}\p{N}_])|\{(?=\\)|--(?=>)/gu, "$&\u2060");
  return segments.map((segment, index) => `${index + 1}\n${cue(segment, ",", inert(segment.text))}`).join("");
}

export function vtt(segments) {
  const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  return `WEBVTT\n\n${segments.map((segment) => cue(segment, ".", escaped(segment.text))).join("")}`;
}
