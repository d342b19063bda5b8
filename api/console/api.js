// Calls to the server, and the token that goes with them.

const TOKEN_KEY = "rowgate-token";
const STATUS_TIMEOUT_MS = 10_000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** A number as the server spelled it. A JavaScript number would round a 64-bit integer. */
export class Digits {
  constructor(text) {
    this.text = text;
  }
  toString() {
    return this.text;
  }
  toJSON() {
    return JSON.rawJSON(this.text);
  }
}

const keepDigits = (_, value, context) =>
  typeof value === "number" ? new Digits(context.source) : value;

/** Relative to the page, so that the console works behind a proxy's path prefix. */
export const address = (path) => new URL(`v1/${path}`, document.baseURI).href;

async function call(path, options, reviver) {
  const headers = { "Content-Type": "application/json" };
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  const response = await fetch(address(path), { ...options, headers }).catch(() => {
    throw new Error("The server does not answer");
  });
  if (response.ok) return JSON.parse(await response.text(), reviver);
  const refusal = await response.json().catch(() => ({ message: `HTTP ${response.status}` }));
  throw Object.assign(new Error(refusal.message), { status: response.status });
}

export const get = (path) => call(path, { signal: AbortSignal.timeout(STATUS_TIMEOUT_MS) });

export const preview = (table) => call(`tables/${encodeURIComponent(table)}/preview`, {}, keepDigits);

export const query = (sql, space) =>
  call("query", { method: "POST", body: JSON.stringify({ sql, space }) }, keepDigits);
