// The task "Predict", for tensor models.
import { element, ui } from "./dom.js";
import { read } from "./models.js";
import { ask, inPageWords, json } from "./server.js";

const MOST_EXAMPLE_VALUES = 5000;

export const predict = {
  label: "Predict",
  path: "v1/predict",
  fits: ({ kind }) => kind === "tensor",
  typed: "inputs",
  hint: "Type the inputs as JSON",
  arrange: explain,
  run,
};

async function run(fields, { signal }) {
  try {
    JSON.parse(fields.inputs);
  } catch (error) {
    throw new Error(`The inputs are not JSON. ${error.message}`);
  }
  const reply = await ask(predict.path, json(fields), signal);
  signal.throwIfAborted();
  const [head, outputs] = reply.split(/,"outputs":(.*)}$/s); // they come last, and are shown as they were written
  ui.output.textContent = outputs;
  return JSON.parse(`${head}}`);
}

// Only a worker knows a tensor model's inputs, so asking for those of an idle model loads it.
async function explain(model) {
  ui.example.disabled = true;
  ui.signature.replaceChildren();
  if (!model) return;
  let { inputs } = model;
  if (!inputs.length) {
    ui.signature.textContent = "Loading the model, to learn its inputs…";
    inputs = await read(`v2/models/${encodeURIComponent(model.name)}`).then(
      (reply) => JSON.parse(reply).inputs,
      (error) => {
        if (model.name === ui.model.value) ui.signature.textContent = inPageWords(error.message);
      },
    );
    if (!inputs || model.name !== ui.model.value) return; // a change of its state brings us here again
  }
  const line = ({ name, datatype, shape, optional }) =>
    `${JSON.stringify(name)}: ${datatype} ${shape ? `[${shape.map((size) => (size < 0 ? "any" : size)).join(", ")}]` : "of any shape"}` +
    (optional ? ", optional" : "");
  ui.signature.replaceChildren(
    "A JSON object of nested lists:",
    ...inputs.map((input) => element("code", {}, line(input))),
  );
  const needed = inputs.filter((input) => !input.optional);
  const size = ({ shape }) => (shape ?? []).reduce((product, each) => product * Math.abs(each), 1);
  ui.example.disabled = needed.some((input) => size(input) > MOST_EXAMPLE_VALUES);
  ui.example.onclick = () => {
    ui.input.value = JSON.stringify(
      Object.fromEntries(needed.map(({ name, datatype, shape }) => [name, example(datatype, shape ?? [1])])),
    );
    ui.input.dispatchEvent(new Event("input", { bubbles: true }));
    ui.input.focus();
  };
}

function example(datatype, [size, ...rest]) {
  if (size !== undefined) return Array(Math.abs(size)).fill(example(datatype, rest));
  return { BOOL: true, BYTES: "text" }[datatype] ?? (datatype.includes("INT") ? 1 : 0.5);
}
