// The SQL box. It is built once, so that a draft and its result outlast a visit to another page.

import { query } from "./api.js";
import { resultChart } from "./charts.js";
import { counted, element, grid, later, note, quiet, route } from "./elements.js";
import { live } from "./live.js";
import { NO_READ } from "./overview.js";

const editor = element("textarea", {
  rows: 6,
  required: "",
  spellcheck: "false",
  autocapitalize: "off",
  "aria-label": "SQL",
  placeholder: "select …",
  keydown(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  },
});
const spaces = element("select");
const output = element("div", { id: "result" });
const form = element(
  "form",
  {
    submit(event) {
      event.preventDefault();
      run();
    },
  },
  quiet("One read-only DuckDB statement. Ctrl+Enter runs it."),
  editor,
  element(
    "div",
    { class: "bar" },
    element("button", { class: "primary" }, "Run"),
    element("label", { class: "quiet" }, "Space ", spaces),
  ),
);

function run() {
  const started = performance.now();
  const show = (result) => {
    const took = `${Math.round(performance.now() - started)} ms`;
    const summary = `${counted(result.rows.length, "row")} · ${took} · epoch ${result.epoch}`;
    return [quiet(summary), resultChart(result), grid("Result", result.columns, result.rows)];
  };
  output.replaceChildren(later(query(editor.value, spaces.value || undefined).then(show)));
}

function offerSpaces(chosen) {
  const names = new Set(["", chosen, ...(live.spaces ?? []).map(({ name }) => name)]);
  spaces.replaceChildren(...[...names].map((name) => new Option(name || "none", name)));
  spaces.value = chosen;
}

export function openInSql(sql, space = "") {
  editor.value = sql;
  offerSpaces(space);
  location.hash = route("sql");
  run();
}

export function sqlPage() {
  offerSpaces(spaces.value);
  return { title: "SQL", content: live.denied.has("read") ? note(NO_READ) : [form, output] };
}
