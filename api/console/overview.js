// The first page: live charts, and every table and space.

import { lineChart } from "./charts.js";
import { counted, element, figure, heading, link, listing, note, quiet, size, update } from "./elements.js";
import { HISTORY_MS, live } from "./live.js";

export const GARBAGE_VIEW = "all_errors";
export const NO_READ = "This token lacks the read operation, so no data is shown.";

export const eventViews = (space) => space.views.filter(({ name }) => name !== GARBAGE_VIEW);
export const garbageCount = (space) => space.views.find(({ name }) => name === GARBAGE_VIEW)?.rows ?? 0;
export const usage = ({ usedBytes, limitBytes }) =>
  size(usedBytes) + (limitBytes === null ? "" : ` of ${size(limitBytes)}`);

function gauge(title, unit, pick, yAlso) {
  const points = live.history.map((sample) => [sample.at, pick(sample)]);
  const [now, value] = points.at(-1);
  return element(
    "section",
    { class: "card" },
    element("h2", {}, title),
    element("strong", {}, figure(value)),
    element("span", { class: "quiet" }, unit),
    lineChart(`${title} over the last minute`, points, { xAlso: [now - HISTORY_MS], yAlso }),
  );
}

function gauges() {
  if (live.denied.has("monitor")) return note("This token lacks the monitor operation, so no queue is shown.");
  if (!live.status || !live.history.length) return null;
  const { queue, jobs, segments, unpublished_rows, upkeep_behind } = live.status;
  const facts = [
    `${counted(unpublished_rows, "row")} not yet visible`,
    counted(segments, "segment"),
    counted(jobs.workers, "worker") + (upkeep_behind ? ", behind" : ""),
    `${counted(jobs.pending, "job")} pending, ${figure(jobs.failed)} failed`,
  ];
  return [
    element(
      "div",
      { class: "gauges" },
      gauge("Ingest rate", "rows/s", (status) => status.rows_per_second, [0]),
      gauge("Queue depth", `of ${queue.slots} slots`, (status) => status.queue.depth, [0, queue.slots]),
      gauge("Epoch", "visible", (status) => status.epoch, []),
    ),
    quiet(facts.join(" · ")),
  ];
}

function listings() {
  if (live.denied.has("read")) return note(NO_READ);
  if (!live.tables) return null;
  const tables = live.tables.map(({ name, kind, rows, rows_per_second, bytes }) => [
    link(name, "tables", name),
    kind,
    figure(rows),
    figure(rows_per_second),
    size(bytes),
  ]);
  const spaces = live.spaces.map((space) => [
    link(space.name, "spaces", space.name),
    figure(eventViews(space).length),
    figure(eventViews(space).reduce((sum, view) => sum + view.rows, 0)),
    figure(garbageCount(space)),
    usage(space),
  ]);
  const section = (title, names, rows, figuresFrom) => [
    heading(title),
    rows.length ? listing(title, names, rows, figuresFrom) : note("None to show."),
  ];
  return [
    ...section("Tables", ["Name", "Kind", "Rows", "Rows/s", "Size"], tables, 2),
    ...section("Spaces", ["Name", "Views", "Events", "Garbage", "Usage"], spaces, 1),
  ];
}

export function overviewPage() {
  const [top, bottom] = [element("div"), element("div")];
  return {
    title: "Overview",
    content: [top, bottom],
    tick() {
      update(top, gauges());
      update(bottom, listings());
    },
  };
}
