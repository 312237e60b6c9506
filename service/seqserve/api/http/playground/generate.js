// The task "Generate".
import { streamText } from "./results.js";

const CUT = "The output was cut at its length limit.";

export const generate = {
  label: "Generate",
  path: "v1/generate",
  fits: ({ kind }) => kind === "generating",
  typed: "input",
  hint: "Type the model's input",
  isLive: true,
  shows: ["decoding"],
  run,
};

async function run(fields, context) {
  const reply = await streamText(generate.path, fields, context);
  const [output] = reply.outputs;
  return { ...reply, warnings: [...(output.warnings ?? []), ...(output.finish_reason === "length" ? [CUT] : [])] };
}
