// The views that are lists: jobs, workers and environments.

import { action, get, link } from "./api.js";
import { badge, count, duration, empty, fill, h, table, when, work } from "./dom.js";

const MOST_CHANGES = 200;

/** A view that is drawn again whenever what it loads has changed. */
const listing = (load, show) => (root) => {
  let shown = "";
  return async function update(at) {
    const data = await load(at);
    const state = JSON.stringify([data, at]);
    if (state !== shown) fill(root, h("div.page", null, show(data, at)));
    shown = state;
  };
};

const section = (title, ...content) => [h("h2", null, title), h("div.card", null, content)];
const meter = (value, max, label) => h("progress", { value, max: max || 1, "aria-label": label });

export const jobs = listing(
  () => get("jobs"),
  ({ jobs, running, failed, events }) => {
    const batch = (batch) => {
      const env = jobs.find((job) => job.id === batch.job)?.environment;
      const href = link({ view: "board", batch: batch.id, ...(env && { env }) });
      return h("a", { href, "data-key": batch.id }, `${batch.id}`);
    };
    const failure = (one) => [
      batch(one),
      one.model,
      work(one),
      h("span.cause", null, one.error?.split("\n")[0]),
      one.state === "failed" ? action("Retry", "retry", { batch: one.id }) : badge(one.state),
    ];
    const progress = (one) => [batch(one), one.model, work(one), one.worker, duration(one.took_ms)];
    const event = ({ at, by, action, job, detail }) => [
      h("time", null, when(at)),
      by,
      action,
      job && `${job}`,
      detail,
    ];
    return [
      h("h2", null, "Open jobs"),
      jobs.length
        ? jobs.map(job)
        : h(
            "div.card",
            null,
            empty(
              "No job is open",
              "`mesh plan`, `mesh run` and restatements start one, and it stays here until all of its batches are done.",
            ),
          ),
      failed.length > 0 &&
        section("Failed batches", table(["Batch", "Model", "Range", "Cause", ""], failed.map(failure))),
      running.length > 0 &&
        section(
          "Running batches",
          table(["Batch", "Model", "Range", "Worker", "For"], running.map(progress)),
        ),
      events.length > 0 &&
        section("History", table(["When (UTC)", "Who", "What", "Job", "Detail"], events.map(event))),
    ];
  },
);

function job({
  id,
  kind,
  environment,
  description,
  by,
  created_at,
  state,
  batches_done,
  batches_total,
  running,
  failed,
  time_left_ms,
}) {
  const figures = [
    `${batches_done.toLocaleString("en-US")} of ${count(batches_total, "batch", "batches")}`,
    running && `${running} running`,
    failed && `${failed} failed`,
    state === "running" && time_left_ms && `about ${duration(time_left_ms)} left`,
    state === "abandoned" && "no coordinator is working on it",
  ];
  const question = `Cancel job ${id}? Its running statements are stopped. Ranges that it has not begun keep their rows.`;
  const buttons = [
    failed > 0 && action("Retry failed", "retry", { job: id }, { style: "primary" }),
    state === "running" && action("Pause", "pause", { job: id }),
    ["paused", "abandoned"].includes(state) && action("Resume", "resume", { job: id }, { style: "primary" }),
    action("Cancel job", "cancel", { job: id }, { question }),
  ];
  return h(
    "article.card.job",
    { "data-state": state },
    h("div.row", null, badge(state), h("h3", null, description || kind), h("span.spring"), buttons),
    meter(batches_done, batches_total, `Job ${id}`),
    h(
      "div.row",
      null,
      h("span", null, figures.filter(Boolean).join(" · ")),
      h("span.spring"),
      h("span.muted", null, `Job ${id} · ${kind} in ${environment} · ${by} · ${when(created_at)}`),
    ),
  );
}

export const workers = listing(
  () => get("workers"),
  (workers) => {
    const row = ({ address, error, draining, running, capacity, version, engine }) =>
      error
        ? [h("code", null, address), badge("down"), "", "", h("span.cause", null, error)]
        : [
            h("code", null, address),
            badge(draining ? "draining" : "up"),
            h("span.row", null, meter(running, capacity, "Slots in use"), `${running} of ${capacity}`),
            version,
            engine || "not connected yet",
          ];
    const none = empty(
      "No workers are in use",
      "Each command runs its batches in its own process. To spread them, start `mesh worker` and pass `--workers HOST:PORT`.",
    );
    return section(
      "Workers",
      workers.length ? table(["Address", "State", "Running", "Version", "Engine"], workers.map(row)) : none,
    );
  },
);

export const environments = listing(
  async (at) => ({
    all: await get("environments"),
    diff: at.of && at.model && (await get("diff", { env: at.of, model: at.model })),
  }),
  ({ all, diff }, at) => [
    h("h2", null, "Environments"),
    all.length
      ? all.map((one) => environment(one, at.of === one.name && at.model, diff))
      : h(
          "div.card",
          null,
          empty(
            "No environment exists yet",
            "`mesh plan` creates prod, and `mesh plan dev` a preview of your changes.",
          ),
        ),
  ],
);

function environment(report, opened, diff) {
  const { name, unfinished, models, updated_at, expires_at, added, modified, removed } = report;
  const changes = Object.entries({ added, modified, removed }).flatMap(([how, models]) =>
    models.map((model) => [how, model]),
  );
  const line = (text) =>
    h(`span.${{ "+": "added", "-": "removed", "@": "comment" }[text[0]] ?? ""}`, null, `${text}\n`);
  const change = ([how, model]) => {
    const isOpen = model === opened;
    const href = link(isOpen ? { of: null, model: null } : { of: name, model });
    const head = h(
      "a",
      { href, "data-key": `${name} ${model}`, "aria-expanded": `${isOpen}` },
      h(`span.how.${how}`, null, how),
      model,
    );
    const body =
      isOpen &&
      (diff.text
        ? h("pre.sql.diff", { tabindex: 0 }, diff.text.trimEnd().split("\n").map(line))
        : h("p.muted", null, "Its file is the same. Something that it reads or uses has changed."));
    return h("li", null, head, body);
  };
  const about = [
    count(models, "model"),
    `updated ${when(updated_at)}`,
    expires_at && `expires ${when(expires_at)}`,
  ].filter(Boolean);
  const rest = changes.length - MOST_CHANGES;
  return h(
    "article.card.job",
    null,
    h(
      "div.row",
      null,
      h("h3", null, name),
      h("span.muted", null, about.join(" · ")),
      h("span.spring"),
      !unfinished && h("a", { href: link({ view: "models", env: name }) }, "Models"),
      h("a", { href: link({ view: "board", env: name }) }, "Backfills"),
    ),
    unfinished && h("p.muted", null, "Its first plan is unfinished, so it has no views yet"),
    name !== "prod" &&
      !unfinished &&
      h(
        "p.muted",
        null,
        changes.length
          ? `${count(changes.length, "model differs", "models differ")} from prod`
          : "The same as prod",
      ),
    changes.length > 0 &&
      h(
        "ul.changes",
        null,
        changes.slice(0, MOST_CHANGES).map(change),
        rest > 0 && h("li.muted", null, `and ${count(rest, "other")}`),
      ),
  );
}
