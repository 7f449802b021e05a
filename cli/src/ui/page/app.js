// The frame around the views: tabs, the environment, and one loop that keeps the open view fresh.

import { get, go, link, route, toast } from "./api.js";
import { board } from "./board.js";
import { empty, fill, h, prose } from "./dom.js";
import { environments, jobs, workers } from "./lists.js";
import { models } from "./models.js";

const VIEWS = {
  models: ["Models", models],
  board: ["Backfills", board],
  jobs: ["Jobs", jobs],
  workers: ["Workers", workers],
  environments: ["Environments", environments],
};
const [main, banner, picker, tabs] = ["view", "banner", "environment", "tabs"].map((id) =>
  document.getElementById(id),
);

/** The open view: its name, and the function that brings it up to date. */
let open = null;
let noticesSeen = null;
let timer = null;
let refreshing = false;
let again = false;

async function refresh() {
  clearTimeout(timer);
  again = refreshing;
  if (refreshing) return;
  refreshing = true;
  try {
    await update();
    banner.hidden = true;
  } catch (error) {
    if (error.status === 401) return signIn();
    if (banner.hidden || banner.dataset.message !== error.message) fill(banner, prose(error.message));
    Object.assign(banner, { hidden: false }).dataset.message = error.message;
  } finally {
    refreshing = false;
  }
  timer = setTimeout(refresh, again ? 0 : document.hidden ? 10_000 : 1000);
}

async function update() {
  const summary = await get("summary");
  const at = route();
  at.env ??= summary.environment;
  frame(summary, at);
  const name = at.view in VIEWS ? at.view : "models";
  if (open?.name !== name) {
    const root = h(`section.view.${name}`);
    fill(main, root);
    open = { name, update: VIEWS[name][1](root) };
    document.title = `${VIEWS[name][0]} · mesh`;
  }
  await open.update(at, summary);
  main.dataset.ready = name;
  if (summary.state_error) throw new Error(summary.state_error);
}

function frame(summary, at) {
  const counts = {
    board: summary.failed && h("span.tally.bad", null, `${summary.failed} failed`),
    jobs: summary.jobs && h("span.tally", null, summary.jobs),
  };
  const tab = ([view, [title]]) =>
    h(
      "a",
      { href: link({ view }), "data-key": view, "aria-current": view === at.view && "page" },
      title,
      counts[view] || null,
    );
  const shown = JSON.stringify([at.view, at.env, summary.failed, summary.jobs, summary.environments]);
  if (tabs.dataset.shown !== shown) {
    tabs.dataset.shown = shown;
    fill(tabs, Object.entries(VIEWS).map(tab));
    fill(
      picker,
      [...new Set([...summary.environments, at.env])].map((name) =>
        h("option", { selected: name === at.env }, name),
      ),
    );
  }
  document.getElementById("project").textContent = summary.project;
  document.getElementById("pulse").textContent = summary.running ? `${summary.running} running` : "";
  for (const notice of summary.notices) {
    if (noticesSeen !== null && notice.id > noticesSeen) toast(notice.text, "bad");
  }
  noticesSeen = summary.notices.at(-1)?.id ?? 0;
}

function signIn() {
  const input = h("input", {
    type: "password",
    "aria-label": "Token",
    autocomplete: "current-password",
    required: true,
    pattern: "[ -~]+",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value.trim());
    refresh();
  };
  const title = sessionStorage.getItem("token") ? "That token is not right" : "This page needs a token";
  const page = empty(title, "It is the value of `MESH_UI_TOKEN` where `mesh ui` runs.");
  page.append(h("form.row", { onsubmit }, input, h("button.primary", null, "Open")));
  open = null;
  fill(main, page);
  input.focus();
}

picker.addEventListener("change", () => go({ env: picker.value, batch: null }));
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    main.querySelector("input[type=search]")?.select();
  }
  if (event.key === "Escape" && !document.querySelector("dialog"))
    main.querySelector("[data-closes]")?.click();
});
for (const name of ["hashchange", "acted", "visibilitychange"]) addEventListener(name, refresh);
refresh();
