// The task "Forecast".
import { chart, levelsOf } from "./chart.js";
import { element, field, ui } from "./dom.js";
import { download } from "./results.js";
import { ask, form } from "./server.js";

const MAX_CHARTS = 12;

export const forecast = {
  label: "Forecast",
  path: "v1/forecast/file",
  fits: ({ tasks }) => tasks.includes("forecast_file"),
  drop: {
    prompt: "Drop a table here, or choose one",
    kinds: "CSV or Parquet, with a row for each time",
    takes: ({ name }) => /\.(csv|tsv|txt|jsonl|parquet)$/i.test(name),
  },
  controls: [
    field("Column", { name: "column", placeholder: "The only one", size: 10 }),
    field("Horizon", { name: "horizon", type: "number", min: 1, placeholder: "Model's" }),
  ],
  options: [
    field("Time column", { name: "time", placeholder: "Found" }),
    field("One series for each", { name: "by", placeholder: "A column" }),
    field("Step", { name: "step", placeholder: "Found" }),
    field("Time zone", { name: "timezone", placeholder: "Europe/Berlin" }),
    field("Dates", { name: "date_order" }, { "": "Found", dmy: "Day first", mdy: "Month first" }),
    field("Decimal mark", { name: "decimal" }, { "": "Found", ".": "Point", ",": "Comma" }),
  ],
  run,
};

async function run(fields, { signal, uploads: [{ file }] }) {
  const reply = JSON.parse(await ask(forecast.path, await form(fields, file), signal));
  const { forecasts } = reply;
  const shown = forecasts.slice(0, MAX_CHARTS);
  ui.output.append(...shown.map((each) => element("div", {}, element("strong", {}, each.name), chart(each))));
  ui.downloads.append(download("CSV", `${file.name.replace(/\.[^.]*$/, "")}.forecast.csv`, table(forecasts)));
  const warnings = [
    ...reply.warnings,
    ...shown.flatMap(({ name, warnings }) => warnings.map((warning) => `${name}: ${warning}`)),
    ...(forecasts.length > shown.length ? [`The first ${shown.length} series are drawn; the CSV has all.`] : []),
  ];
  return { ...reply, warnings, facts: [shown[0].step && `steps of ${shown[0].step}`] };
}

function table(forecasts) {
  // A spreadsheet would run a name that begins like a formula.
  const text = (name) => `"${name.replace(/^(?=\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
  const levels = levelsOf(forecasts[0]);
  const header = ["series", forecasts[0].timestamps ? "time" : "ahead", "forecast", ...levels.map((each) => `q${each}`)];
  const rows = forecasts.flatMap(({ name, values, quantiles, timestamps }) =>
    values.map((value, at) => [text(name), timestamps?.[at] ?? at + 1, value, ...levels.map((q) => quantiles[q][at])]),
  );
  return [header, ...rows].map((row) => `${row.join(",")}\r\n`).join("");
}
