// The table of tasks. A new one is a file that exports an object, and a line here. The object has:
//   label, path     its name in the list, and its route
//   fits(model)     whether a model of /v1/models can do it
//   run(fields, { signal, onText, uploads, isContinued })
//                   asks the server, fills ui.output and ui.downloads, and gives { model, version, usage, warnings, facts }
//   typed, hint     the field that takes the typed text, and the placeholder; with `isLive` it runs as one types
//   drop            or, for uploads: { prompt, kinds, takes(file), isBatch }
//   shows           the common parts of the page that it uses: "languages", "swap", "glossary", "decoding", "checks"
//   controls, options  its own fields, made by `field`, for the top row and for Options
// and may have arrange(model), called when the choices change, and savedAs(name, fields), for the command's -o.
// The page keeps a task's text, options and result by itself, the result as markup, so a result has no event handlers.
import { file } from "./file.js";
import { forecast } from "./forecast.js";
import { generate } from "./generate.js";
import { predict } from "./predict.js";
import { summarize } from "./summarize.js";
import { transcribe } from "./transcribe.js";
import { translate } from "./translate.js";

export const TASKS = {
  translate,
  file,
  generate,
  summarize,
  transcribe,
  forecast,
  predict,
};
