// What the server says of itself, asked again and again.

import { get } from "./api.js";

export const HISTORY_MS = 60_000;
const LISTING_INTERVAL_MS = 3000;

/** `status`, `tables` and `spaces` are null where the token may not see them. */
export const live = { status: null, history: [], tables: null, spaces: null, denied: new Set() };

let listedAt = -Infinity;

/** A 403 is remembered, so that an open console does not fill the server's log with them. */
async function ask(operation, path) {
  if (live.denied.has(operation)) return null;
  return get(path).catch((error) => {
    if (error.status !== 403) throw error;
    live.denied.add(operation);
    return null;
  });
}

async function refreshStatus() {
  live.status = await ask("monitor", "status");
  const now = performance.now();
  live.history = live.history.filter(({ at }) => at > now - HISTORY_MS);
  if (live.status) live.history.push({ at: now, ...live.status });
}

async function refreshListings() {
  if (performance.now() - listedAt < LISTING_INTERVAL_MS) return;
  const [tables, spaces] = await Promise.all([ask("read", "tables"), ask("read", "spaces")]);
  live.tables = tables?.tables ?? null;
  live.spaces = spaces?.spaces ?? null;
  listedAt = performance.now();
}

/** Give the first failure, if any. Data can still be listed while the status cannot be had. */
export async function refresh() {
  const outcomes = await Promise.allSettled([refreshStatus(), refreshListings()]);
  return outcomes.find((outcome) => outcome.reason)?.reason;
}
