// Line and bar charts, as SVG.

import { element, isNumeric, spell } from "./elements.js";

const BARS_MAX = 30;
const POINTS_MAX = 5000;

/** Give the function that maps the range of `values` onto 0 to 100. */
function scale(values) {
  const low = Math.min(...values);
  const span = Math.max(...values) - low || 1;
  return (value) => (100 * (value - low)) / span;
}

/** Draw [x, y] points. The axes also take in the values of `xAlso` and `yAlso`. */
export function lineChart(label, points, { xAlso = [], yAlso = [] }) {
  const x = scale([...points.map((point) => point[0]), ...xAlso]);
  const y = scale([...points.map((point) => point[1]), ...yAlso]);
  const line = points.map((point) => `${x(point[0])},${100 - y(point[1])}`).join(" ");
  const area = `${x(points[0][0])},100 ${line} ${x(points.at(-1)[0])},100`;
  return element(
    "svg:svg",
    { class: "line-chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
    element("svg:polygon", { points: area }),
    element("svg:polyline", { points: line }),
  );
}

function barChart(bars) {
  const x = scale([0, ...bars.map((bar) => Number(bar.value))]);
  const parts = bars.flatMap(({ label, value }) => {
    const [from, to] = [x(Math.min(0, value)), x(Math.max(0, value))];
    const bar = element("svg:rect", { x: `${from}%`, width: `${to - from}%`, height: "100%", rx: 2 });
    return [
      element("span", {}, spell(label)),
      element("svg:svg", { "aria-hidden": true }, bar),
      element("span", { class: "number" }, spell(value)),
    ];
  });
  return element("div", { class: "bars" }, parts);
}

function series(caption, entries, position) {
  const placed = entries
    .filter(({ label }) => label !== null)
    .map((entry) => ({ ...entry, x: position(entry.label) }))
    .filter(({ x }) => Number.isFinite(x))
    .sort((left, right) => left.x - right.x);
  if (!placed.length) return null;
  const points = placed.map(({ x, value }) => [x, Number(value)]);
  const ends = [placed[0], placed.at(-1)].map(({ label }) => element("span", {}, spell(label)));
  return [lineChart(caption, points, { yAlso: [0] }), element("div", { class: "ends" }, ends)];
}

/** Chart a result's last numeric column against its first column, if that makes sense. */
export function resultChart({ columns, rows }) {
  const [across] = columns;
  const measure = columns.slice(1).findLast(isNumeric);
  if (!measure || rows.length < 2 || rows.length > POINTS_MAX) return null;
  const entries = rows
    .map((row) => ({ label: row[across.name], value: row[measure.name] }))
    .filter(({ value }) => value !== null && Number.isFinite(Number(value)));
  if (entries.length < 2) return null;
  const values = entries.map(({ value }) => value).sort((left, right) => left - right);
  const caption = `${measure.name} by ${across.name}, from ${values[0]} to ${values.at(-1)}`;
  let chart = null;
  if (/^(date|timestamp)/i.test(across.type)) chart = series(caption, entries, Date.parse);
  else if (entries.length <= BARS_MAX) chart = barChart(entries);
  else if (isNumeric(across)) chart = series(caption, entries, Number);
  return chart && element("figure", { class: "card" }, element("figcaption", {}, caption), chart);
}
