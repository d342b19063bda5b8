// The pages of one table, one space and one view.

import { address, get, preview, query, token } from "./api.js";
import { counted, element, figure, grid, heading, later, link, listing, note, quiet, size } from "./elements.js";
import { GARBAGE_VIEW, eventViews, garbageCount, usage } from "./overview.js";
import { openInSql } from "./sql.js";

const NEWEST_ROWS = 20;

const identifier = (name) => `"${name.replaceAll('"', '""')}"`;
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function example({ type }) {
  const now = new Date().toISOString();
  const examples = { string: "example", bool: true, float64: 1.5, date: now.slice(0, 10), timestamp: now };
  return examples[type] ?? (type.startsWith("decimal") ? "0" : 1);
}

/** The command names the token's variable, so that a screenshot or a paste cannot leak it. */
function curl(path, body) {
  const authorization = token.get() ? ['-H "Authorization: Bearer $ROWGATE_TOKEN"'] : [];
  const words = [`curl ${shellWord(address(path))}`, ...authorization, `--json ${shellWord(JSON.stringify(body))}`];
  const command = element("pre", { class: "card" }, words.join(" \\\n  "));
  async function copy({ target }) {
    getSelection().selectAllChildren(command);
    if (!navigator.clipboard) return; // plain HTTP has none; the selection is left to copy
    await navigator.clipboard.writeText(command.textContent);
    target.textContent = "Copied";
  }
  return [heading("Send one", element("button", { click: copy }, "Copy")), command];
}

function newest(title, fetchRows, sql, space) {
  const load = () =>
    later(fetchRows().then(({ columns, rows }) => (rows.length ? grid(title, columns, rows) : note("None yet."))));
  const box = element("div", {}, load());
  const tools = [
    element("button", { click: () => box.replaceChildren(load()) }, "Refresh"),
    element("button", { click: () => openInSql(sql, space) }, "Open in SQL"),
  ];
  return [heading(title, ...tools), box];
}

function newestOfView(title, space, view, columns, order) {
  const sql = `select ${columns}\nfrom ${identifier(view)}\norder by ${order} desc\nlimit ${NEWEST_ROWS}`;
  return newest(title, () => query(sql, space), sql, space);
}

function columnList(columns, remark) {
  const rows = columns.map((column) => [column.name, column.type, remark(column)]);
  return [heading("Columns"), listing("Columns", ["Name", "Type", "Notes"], rows)];
}

const stored = (location) => [heading("Delta table"), element("pre", { class: "card" }, location)];

async function describeTable(name) {
  const table = await get(`tables/${encodeURIComponent(name)}`);
  const { columns, key } = table;
  const fetchRows = async () => ({ columns, rows: (await preview(name)).rows });
  const row = Object.fromEntries(columns.map((column) => [column.name, example(column)]));
  return [
    quiet([`${table.kind} table`, counted(table.rows, "row"), size(table.bytes), counted(table.segments, "segment")].join(" · ")),
    ...newest("Newest rows", fetchRows, `select *\nfrom ${identifier(name)}\nlimit 100`),
    ...columnList(columns, (column) => (key.includes(column.name) ? "key" : column.required ? "required" : "optional")),
    ...curl(`tables/${name}/rows?wait=visible`, [row]),
    ...stored(table.location),
  ];
}

async function describeSpace(name) {
  const space = await get(`spaces/${encodeURIComponent(name)}`);
  const views = eventViews(space).map((view) => [
    link(view.name, "spaces", name, view.name),
    figure(view.rows),
    figure(view.columns.length),
    size(view.bytes),
  ]);
  const { usedBytes: value, limitBytes: max } = space;
  const event = { event: "page_view", properties: { path: "/cart", load_ms: 840 } };
  return [
    quiet(`space · ${usage(space)} used · ${counted(garbageCount(space), "garbage line")}`),
    max !== null && element("meter", { value, max, high: 0.9 * max, optimum: 0, "aria-label": "Storage used" }),
    heading("Views"),
    views.length ? listing("Views", ["Name", "Events", "Columns", "Size"], views, 1) : note("Each event name gets a view."),
    ...newestOfView("Newest events", name, "all_events", "event, time, properties", "_received_at"),
    ...newestOfView("Garbage", name, GARBAGE_VIEW, "error, raw, received_at", "received_at"),
    ...curl(`Spaces/AppendRecords?spaceName=${name}&wait=visible`, event),
  ];
}

async function describeView(spaceName, name) {
  const space = await get(`spaces/${encodeURIComponent(spaceName)}`);
  const view = eventViews(space).find((each) => each.name === name);
  if (!view) throw new Error("This space has no such view.");
  return [
    quiet("view of ", link(spaceName, "spaces", spaceName), ` · ${counted(view.rows, "event")} · ${size(view.bytes)}`),
    ...newestOfView("Newest events", spaceName, name, "*", "_received_at"),
    ...columnList(view.columns, (column) => (column.reference ? "reference" : "")),
    ...stored(view.location),
  ];
}

export const tablePage = (name) => ({ title: name, content: later(describeTable(name)) });

export const spacePage = (name, view) => ({
  title: view ?? name,
  content: later(view ? describeView(name, view) : describeSpace(name)),
});
