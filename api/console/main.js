// Sign in, choose the page by the address, and keep it fresh.

import { token } from "./api.js";
import { spacePage, tablePage } from "./data.js";
import { element, link, update } from "./elements.js";
import { live, refresh } from "./live.js";
import { overviewPage } from "./overview.js";
import { sqlPage } from "./sql.js";

const POLL_INTERVAL_MS = 1000;
const PAGES = new Map([["sql", sqlPage], ["tables", tablePage], ["spaces", spacePage]]);

const find = (selector) => document.querySelector(selector);
let page = null;

function showPage() {
  const [, kind, ...names] = location.hash.split("/"); // no valid name needs escaping
  page = (PAGES.get(kind) ?? overviewPage)(...names);
  document.title = `${page.title} · rowgate`;
  find("main").replaceChildren(element("div", {}, element("h1", {}, page.title), page.content));
  draw();
}

function draw() {
  const here = location.hash.split("/").slice(0, 3).join("/") || "#/";
  const entry = (text, ...parts) => {
    const anchor = link(text, ...parts);
    if (anchor.hash === here) anchor.setAttribute("aria-current", "page");
    return anchor;
  };
  const group = (title, kind) =>
    live[kind]?.length && [element("h2", {}, title), ...live[kind].map(({ name }) => entry(name, kind, name))];
  const sql = !live.denied.has("read") && entry("SQL", "sql");
  update(find("nav"), entry("Overview"), sql, group("Tables", "tables"), group("Spaces", "spaces"));
  page.tick?.();
}

function showHealth(error) {
  const writer = live.status?.writer;
  const problem = error?.message ?? writer?.problem;
  find("#health").classList.toggle("failure", Boolean(problem));
  update(find("#health"), problem ?? (writer?.alive && "Writer is working"));
}

function askForToken() {
  find("#rejected").hidden = !token.get();
  token.forget();
  find("#console").hidden = find("#forget").hidden = true;
  find("#health").replaceChildren();
  find("#sign-in").hidden = false;
  find("#token").focus();
}

async function poll() {
  if (!document.hidden || !page) {
    const error = await refresh();
    if (error?.status === 401) return askForToken();
    showHealth(error);
    find("#console").hidden = false;
    find("#forget").hidden = !token.get();
    if (page) draw();
    else showPage();
  }
  setTimeout(poll, POLL_INTERVAL_MS);
}

// A new token starts a new page, so that nothing read with the old one is left on it.
find("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(find("#token").value.trim());
  location.reload();
});
find("#forget").addEventListener("click", () => {
  token.forget();
  location.reload();
});
addEventListener("hashchange", () => {
  showPage();
  find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
poll();
