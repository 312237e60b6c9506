// The task "Summarise".
import { counted, ui } from "./dom.js";
import { ask, json } from "./server.js";

const CUT = "The summary was cut at its length limit.";

export const summarize = {
  label: "Summarise",
  path: "v1/summarize",
  fits: ({ tasks }) => tasks.includes("summarize"),
  typed: "text",
  hint: "Paste a text of any length",
  shows: ["decoding"],
  run,
};

async function run(fields, { signal }) {
  const reply = JSON.parse(await ask(summarize.path, json(fields), signal));
  const [{ text, passes, warnings, finish_reason }] = reply.summaries;
  ui.output.append(text);
  return {
    ...reply,
    warnings: [...warnings, ...(finish_reason === "length" ? [CUT] : [])],
    facts: [passes > 1 && counted(passes, "round")],
  };
}
