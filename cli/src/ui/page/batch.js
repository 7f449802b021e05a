// The board's side panel: one batch with its attempts, or a range to restate.

import { action, get, go, link, post } from "./api.js";
import { badge, count, duration, facts, fill, h, prose, span, sql, table, when, work } from "./dom.js";

const CLOSED = { batch: null, model: null, range: null };
const heading = (title, subtitle) => [
  h(
    "header",
    null,
    h("h2", null, title),
    h("a.close", { href: link(CLOSED), "aria-label": "Close", "data-closes": true }, "✕"),
  ),
  h("p.description", null, subtitle),
];

/** Returns the function that brings the panel up to date. */
export function batchPanel(panel, id) {
  let shown = "";
  return async function update() {
    const found = await get("batch", { id }).catch((error) => {
      if (error.status !== 400) throw error;
      fill(panel, heading(`Batch ${id}`, prose(error.message)));
    });
    if (!found || JSON.stringify(found) === shown) return;
    shown = JSON.stringify(found);
    const { open, attempts } = found;
    const last = attempts.at(-1);
    const [batch, state] = [open ?? last, open?.state ?? last.outcome];
    const resolve = `Its last step may or may not have committed. Look at the table, then run \`mesh resolve ${id} --committed\` or \`--not-committed\`.`;
    fill(
      panel,
      heading(batch.model, `Batch ${id} · ${work(batch)}`),
      h(
        "div.row",
        null,
        badge(state),
        state === "failed" && open && action("Retry", "retry", { batch: open.id }, { style: "primary" }),
      ),
      open?.error && h("pre.error", null, open.error),
      state === "unsettled" && h("p", null, prose(resolve)),
      facts({
        Job: open?.job && h("a", { href: link({ view: "jobs" }) }, `${open.job}`),
        "Run as of": when(batch.execution_time),
      }),
      attempts.toReversed().map((attempt) => attemptLog(attempt, attempt === last, open?.error)),
    );
  };
}

function attemptLog(attempt, isLast, errorShown) {
  const finding = ({ audit, blocking, count: rows, columns, sample }) => [
    h("h4", null, `${blocking ? "Audit" : "Non-blocking audit"} ${audit}: ${count(rows, "failing row")}`),
    table(
      columns,
      sample.map((row) => row.map((cell) => cell ?? h("i.muted", null, "NULL"))),
    ),
  ];
  const step = ({ label, took_ms, query_id, sql: text }) => [
    h(
      "h4",
      null,
      label,
      h("small", null, [duration(took_ms) || "not finished", query_id].filter(Boolean).join(" · ")),
    ),
    sql(text),
  ];
  return h(
    "details.attempt",
    { open: isLast },
    h(
      "summary",
      null,
      h("strong", null, `Attempt ${attempt.attempt}`),
      badge(attempt.outcome),
      h(
        "small",
        null,
        [when(attempt.started_at), duration(attempt.took_ms), attempt.worker].filter(Boolean).join(" · "),
      ),
    ),
    attempt.error && !(isLast && attempt.error === errorShown) && h("pre.error", null, attempt.error),
    attempt.steps.flatMap((step) => step.audits).map(finding),
    attempt.steps.map(step),
  );
}

export function rangePanel(panel, env, model, [start, end]) {
  const field = (label, time) => {
    const onchange = () => {
      const [from, to] = inputs.map((field) => field.lastChild.valueAsNumber);
      if (from < to) go({ range: `${from}_${to}` });
    };
    return h(
      "label",
      null,
      label,
      h("input", {
        type: "datetime-local",
        value: new Date(time).toISOString().slice(0, 16),
        "data-key": label,
        onchange,
      }),
    );
  };
  const inputs = [field("From (UTC)", start), field("Until, not including (UTC)", end)];
  const [preview, history] = [
    h("div.preview", null, h("p.muted", null, "Working out what it would compute…")),
    h("div"),
  ];
  fill(
    panel,
    heading(model, span(start, end)),
    h("h3", null, "Restate this range"),
    h("div.fields", null, inputs),
    preview,
    history,
  );
  const request = { env, model, start, end };

  // Worked out once, since it costs a trial of the whole restatement.
  let isShown = false;
  return async function update() {
    if (isShown) return;
    const outline = await post("restate/preview", request).catch((error) => {
      if (error.status !== 400) throw error;
      fill(preview, h("pre.error", null, error.message));
    });
    if (outline) {
      const ranges = (backfill) =>
        backfill.ranges.map(({ start, end }) => span(start, end)).join(", ") || "all rows";
      const rows = outline.backfills
        .slice(0, 100)
        .map((backfill) => [backfill.model, ranges(backfill), backfill.batches.toLocaleString("en-US")]);
      const time = outline.expected_ms ? `, about ${duration(outline.expected_ms)}` : "";
      const total = `${count(outline.batches, "batch", "batches")} of ${count(outline.backfills.length, "model")}${time}. The old rows stay until each batch replaces them.`;
      fill(
        preview,
        rows.length
          ? [h("p", null, total), table(["Model", "Range", "Batches"], rows)]
          : h("p", null, "Nothing has been loaded in this range."),
        outline.warnings.map((warning) => h("p.warning", null, warning)),
        rows.length > 0 &&
          h(
            "div.row",
            null,
            action("Start the restatement", "restate", request, {
              style: "primary",
              after: () => go(CLOSED),
            }),
          ),
      );
    }
    const overlaps = ({ range }) => !range || (+new Date(range.start) < end && +new Date(range.end) > start);
    const batches = (await get("batches", { model })).filter(overlaps).reverse().slice(0, 20);
    const row = (batch) => [
      h("a", { href: link({ ...CLOSED, batch: batch.id }), "data-key": batch.id }, `${batch.id}`),
      work(batch),
      badge(batch.state),
      duration(batch.took_ms),
    ];
    fill(
      history,
      batches.length > 0 && [
        h("h3", null, "Recent batches here"),
        table(["Batch", "Range", "State", "Took"], batches.map(row)),
      ],
    );
    isShown = true;
  };
}
