// The task "Translate a text".
import { field, languageName } from "./dom.js";
import { streamText } from "./results.js";

export const translates = (model) => model.kind === "generating" && model.languages.length > 0;

export const translate = {
  label: "Translate a text",
  path: "v1/translate",
  fits: translates,
  typed: "text",
  hint: "Type or paste a text, or drop a file",
  isLive: true,
  shows: ["languages", "swap", "glossary", "decoding", "checks"],
  controls: [
    field("Format", { id: "format", name: "format" }, { "": "Text", html: "HTML", markdown: "Markdown", xml: "XML" }),
  ],
  options: [field("A line break", { name: "split" }, { "": "Splits", paragraphs: "Is a space" })],
  run,
};

async function run(fields, context) {
  const reply = await streamText(translate.path, fields, context);
  const [result] = reply.translations;
  const route = [
    !fields.source && `from ${languageName(result.source)}`,
    result.via && `through ${languageName(result.via)}`,
  ];
  return { ...reply, warnings: result.warnings, facts: route };
}
