// A series and its forecast with the quantile band, as SVG.
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [600, 260, 62, 592, 24, 236];

export const levelsOf = ({ quantiles }) => Object.keys(quantiles).sort((a, b) => a - b);

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

export function chart(forecast) {
  const { name, history, values, quantiles, timestamps } = forecast;
  const levels = levelsOf(forecast);
  const [low, high] = levels.length > 1 ? [quantiles[levels[0]], quantiles[levels.at(-1)]] : [values, values];
  const all = [...history.values, ...values, ...low, ...high].filter((value) => value !== null);
  const [least, most] = [Math.min(...all), Math.max(...all)];
  const [known, last] = [history.values.length, history.values.length + values.length - 1];
  const x = (at) => (LEFT + ((RIGHT - LEFT) * at) / last).toFixed(1);
  const y = (value) => (BOTTOM - (BOTTOM - TOP) * (most > least ? (value - least) / (most - least) : 0.5)).toFixed(1);
  const points = (series, start) => series.map((value, at) => value !== null && `${x(start + at)},${y(value)}`);
  // A gap breaks the line, and "h0" keeps a value between two gaps visible.
  const piece = (point, at, own) => (!point ? "" : own[at - 1] ? `L${point}` : `M${point}h0`);
  const line = (series, start, stroke) =>
    shape("path", {
      d: points(series, start).map(piece).join(""),
      stroke,
      fill: "none",
      "stroke-width": 1.5,
      "stroke-linecap": "round",
    });
  const label = (words, atX, atY, anchor) =>
    shape("text", { x: atX, y: atY, "text-anchor": anchor, "font-size": 12, fill: "var(--quiet)" }, `${words}`);
  const ticks = most > least ? [least, (least + most) / 2, most] : [least];
  const band = [...points(low, known), ...points(high, known).reverse()].join(" ");
  return shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, width: "100%", role: "img", "aria-label": `The forecast of ${name}` },
    ...ticks.flatMap((value) => [
      shape("line", { x1: LEFT, x2: RIGHT, y1: y(value), y2: y(value), stroke: "var(--line)" }),
      label(Number(value.toPrecision(5)), LEFT - 6, Number(y(value)) + 4, "end"),
    ]),
    levels.length > 1 && shape("polygon", { points: band, fill: "var(--accent)", "fill-opacity": 0.25 }),
    levels.length > 1 && label(`Band: quantiles ${levels[0]} to ${levels.at(-1)}`, RIGHT, TOP - 10, "end"),
    line(history.values, 0, "var(--quiet)"),
    line(values, known, "var(--accent)"),
    label(history.timestamps?.[0] ?? `${known - 1} steps back`, LEFT, HEIGHT - 6, "start"),
    label(timestamps?.at(-1) ?? `${values.length} ahead`, RIGHT, HEIGHT - 6, "end"),
  );
}
