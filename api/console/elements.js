// The pieces that pages are made of. Text only ever becomes a text node, never markup.

import { Digits } from "./api.js";

const ROWS_SHOWN_MAX = 500;
const CHARACTERS_SHOWN_MAX = 2000;

export function element(tag, attributes = {}, ...children) {
  const node = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const figure = (value) => Math.round(value).toLocaleString("en");
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
export const note = (text) => element("p", { class: "note" }, text);
export const quiet = (...children) => element("p", { class: "quiet" }, ...children);
export const heading = (text, ...tools) =>
  element("div", { class: "bar" }, element("h2", {}, text), ...tools);
export const failure = (error) =>
  element("pre", { class: "card failure", role: "alert" }, error.message);
export const route = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
export const link = (text, ...parts) => element("a", { href: route(...parts) }, text);

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${unit}`;
}

export function spell(value) {
  const nested = typeof value === "object" && !(value instanceof Digits);
  const text = nested ? JSON.stringify(value) : String(value);
  if (text.length <= CHARACTERS_SHOWN_MAX) return text;
  return `${text.slice(0, CHARACTERS_SHOWN_MAX)}… (${counted(text.length, "character")})`;
}

export const isNumeric = (column) =>
  /^(u?(tiny|small|big|huge)?int(eger)?|float|double|decimal)\d*(\(.*\))?$/i.test(column.type);

/** A table of `rows`, which are objects keyed by the names of `columns`. */
export function grid(label, columns, rows) {
  const alignments = columns.map((column) => (isNumeric(column) ? "number" : ""));
  const header = columns.map(({ name }, index) =>
    element("th", { scope: "col", class: alignments[index] }, name),
  );
  const cell = (value, alignment) =>
    element(
      "td",
      { class: alignment },
      element("span", value == null ? { class: "null" } : {}, value instanceof Node ? value : spell(value ?? null)),
    );
  const body = rows
    .slice(0, ROWS_SHOWN_MAX)
    .map((row) => element("tr", {}, columns.map(({ name }, index) => cell(row[name], alignments[index]))));
  return element(
    "div",
    {},
    rows.length > ROWS_SHOWN_MAX && quiet(`The first ${ROWS_SHOWN_MAX} of ${counted(rows.length, "row")}.`),
    element(
      "div",
      { class: "card grid", role: "region", "aria-label": label, tabindex: 0 },
      element("table", {}, element("thead", {}, element("tr", {}, header)), element("tbody", {}, body)),
    ),
  );
}

/** A table of the console's own figures. Rows are arrays, and columns from `figuresFrom` on align right. */
export function listing(label, names, rows, figuresFrom = Infinity) {
  const columns = names.map((name, index) => ({ name, type: index < figuresFrom ? "" : "int" }));
  const keyed = rows.map((row) => Object.fromEntries(names.map((name, index) => [name, row[index]])));
  return grid(label, columns, keyed);
}

/** A box that fills itself when `content` resolves, or shows why it did not. */
export function later(content) {
  const box = element("div", {}, quiet("Loading…"));
  content.catch(failure).then((nodes) => box.replaceChildren(element("div", {}, nodes)));
  return box;
}

/** Leave equal content alone, so that a refresh does not take the focus or a selection. */
export function update(box, ...children) {
  const fresh = box.cloneNode();
  fresh.append(...children.flat().filter(Boolean));
  if (fresh.isEqualNode(box)) return;
  const focusable = () => [...box.querySelectorAll("a, [tabindex]")];
  const focused = focusable().indexOf(document.activeElement);
  const scrolls = focusable().map((node) => [node.scrollLeft, node.scrollTop]);
  box.replaceChildren(...fresh.childNodes);
  focusable().forEach((node, index) => node.scrollTo(...(scrolls[index] ?? [0, 0])));
  focusable()[focused]?.focus({ preventScroll: true });
}
