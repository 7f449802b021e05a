// The backfill board: models down, time across. Only the rows in sight are drawn.

import { get, go, link, remember, route } from "./api.js";
import { batchPanel, rangePanel } from "./batch.js";
import { badge, clamp, count, empty, fill, h, span, work } from "./dom.js";
import { AXIS, ROW, paint, paints, stateOf, step } from "./timeline.js";

const [SHORTEST, LONGEST] = [36e5, 100 * 365 * 864e5];
const HELP =
  "Drag to choose a range. Ctrl + wheel zooms, Shift + wheel pans. Keys: arrows, Shift + arrows, Enter, + − 0.";
const LEGEND = {
  done: "done",
  running: "running",
  owed: "owed",
  failed: "failed",
  missing: "due, in no job",
};

export function board(root) {
  // What the server last said, for which version of the state, and the rows of it that pass the filter.
  let [data, fetched, rows] = [null, "", []];
  // The times in sight, the range that is marked, and the time where marking began.
  let [view, chosen, anchor] = [null, null, null];
  // What the side panel shows.
  let opened = {};
  const filter = (changes) => {
    remember(changes);
    choose();
    draw();
  };
  const search = h("input", {
    type: "search",
    placeholder: "Filter models  /",
    "aria-label": "Filter models",
    oninput: () => filter({ q: search.value }),
  });
  const unfinished = h("input", {
    type: "checkbox",
    onchange: () => filter({ open: unfinished.checked ? 1 : null }),
  });
  const tool = (text, label, onclick) => h("button", { "aria-label": label, title: label, onclick }, text);
  const tools = [
    tool("+", "Zoom in", () => zoom(0.5)),
    tool("−", "Zoom out", () => zoom(2)),
    tool("Fit", "Show all time", () => look(null)),
  ];
  const swatches = Object.entries(LEGEND).map(([state, text]) =>
    h("span", null, h("canvas", { width: 44, height: 28, "data-state": state }), text),
  );
  const canvas = h("canvas.tracks", {
    tabindex: 0,
    role: "application",
    "aria-label": `Backfill board. ${HELP}`,
  });
  const [labels, spacer, failures, status] = [
    h("div.labels"),
    h("div"),
    h("div.failures"),
    h("span", { role: "status" }),
  ];
  const [corner, nothing, panel] = [
    h("div.corner"),
    h("div.cover", { hidden: true }),
    h("aside.panel", { hidden: true }),
  ];
  const scroller = h(
    "div.scroller",
    { onscroll: draw },
    h("div.sticky", null, h("div.names", null, labels, corner), canvas),
    spacer,
  );
  const bar = h(
    "div.bar",
    null,
    search,
    h("label", null, unfinished, "Unfinished only"),
    h("div.legend", null, swatches),
    h("div.group", null, tools),
  );
  const footer = h("footer", null, status, h("span.muted", null, HELP));
  root.append(h("div.sheet", null, bar, failures, h("div.grid", null, scroller, nothing), footer), panel);
  const context = canvas.getContext("2d");
  new ResizeObserver(draw).observe(scroller);

  function choose() {
    const words = search.value.toLowerCase().split(/\s+/);
    const wanted = (row) =>
      words.every((word) => row.model.toLowerCase().includes(word)) &&
      !(unfinished.checked && row.state === "ok");
    rows = (data?.rows ?? []).filter(wanted);
    nothing.hidden = rows.length > 0;
    const none = data?.rows.length
      ? ["No model matches", "Clear the filter to see them all."]
      : [
          "Nothing is deployed here",
          "`mesh plan` creates the environment, and its backfill shows here as it runs.",
        ];
    fill(nothing, empty(...none));
    fill(corner, count(rows.length, "model"), h("span", null, "UTC"));
  }

  /** The times in sight: those that were asked for, or else all that the rows cover. */
  function bounds() {
    if (view) return view;
    const covered = rows.filter((row) => row.covers);
    const from = covered.reduce((least, row) => Math.min(least, row.covers[0]), Infinity);
    const to = covered.reduce((most, row) => Math.max(most, row.covers[1]), -Infinity);
    const margin = (to - from) * 0.015;
    return covered.length ? [from - margin, to + margin] : [data.now - 7 * 864e5, data.now];
  }

  /** A seed's work, and the making of a table, have no range: they fill the whole track. */
  function stretched(row, all) {
    const batches = row.batches.map((batch) => ({ ...batch, range: batch.range ?? row.covers ?? all }));
    return { ...row, batches, ...(!row.covers && { [row.state === "ok" ? "done" : "owed"]: [all] }) };
  }

  function draw() {
    if (!data || !root.isConnected) return;
    scroller.firstChild.style.height = `${scroller.clientHeight}px`;
    spacer.style.height = `${Math.max(0, AXIS + rows.length * ROW - scroller.clientHeight)}px`;
    const [width, height] = [canvas.clientWidth, scroller.clientHeight];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    context.scale(devicePixelRatio, devicePixelRatio);
    const first = Math.floor(scroller.scrollTop / ROW);
    const [[from, to], top, inks] = [bounds(), first * ROW - scroller.scrollTop, paints(context)];
    const seen = rows.slice(first, first + Math.ceil(height / ROW));
    paint(context, {
      width,
      height,
      from,
      to,
      now: data.now,
      rows: seen.map((row) => stretched(row, [from, to])),
      top,
      paints: inks,
      chosen,
    });
    labels.style.top = `${AXIS + top}px`;
    fill(labels, seen.map(name));
    for (const swatch of swatches.map((entry) => entry.firstChild)) {
      Object.assign(swatch.getContext("2d"), { fillStyle: inks[swatch.dataset.state] }).setTransform(
        2,
        0,
        0,
        2,
        0,
        0,
      );
      swatch.getContext("2d").fillRect(0, 0, 22, 14);
    }
  }

  function name(row) {
    const waits = row.waiting_on.length ? `, waiting on ${row.waiting_on.join(", ")}` : "";
    const progress =
      row.batches_left > 0 &&
      `${row.batches_done.toLocaleString("en-US")}/${(row.batches_done + row.batches_left).toLocaleString("en-US")}`;
    const model = h("a", { href: link({ view: "models", model: row.model }), tabindex: -1 }, row.model);
    return h(
      "div.name",
      { title: row.model + waits, "data-model": row.model, "data-state": row.state },
      model,
      h("small", null, progress),
      badge(row.state),
    );
  }

  let saving = null;
  function look(range) {
    view = range && range.map((time) => Math.round(clamp(time, -LONGEST, 3 * LONGEST)));
    if (view && view[1] <= view[0]) view = null;
    draw();
    clearTimeout(saving);
    saving = setTimeout(() => root.isConnected && remember({ zoom: view?.join("_") }), 200);
  }

  function zoom(factor, around) {
    const [from, to] = bounds();
    const middle =
      around ??
      (chosen && chosen.start > from && chosen.end < to ? (chosen.start + chosen.end) / 2 : (from + to) / 2);
    const by = clamp((to - from) * factor, SHORTEST, LONGEST) / (to - from);
    look([middle - (middle - from) * by, middle + (to - middle) * by]);
  }

  const pan = (millis) => look(bounds().map((time) => time + millis));
  const perPixel = () => (bounds()[1] - bounds()[0]) / canvas.clientWidth;
  const timeAt = (event) => bounds()[0] + event.offsetX * perPixel();
  const rowAt = (event) =>
    event.offsetY > AXIS ? rows[Math.floor((event.offsetY - AXIS + scroller.scrollTop) / ROW)] : null;

  /** The open batch at a time, give or take `slack`. A failed one wins. */
  function batchAt(row, time, slack = 0) {
    const near = row.batches.filter(
      ({ range }) => !range || (range[0] - slack <= time && time < range[1] + slack),
    );
    return near.find((batch) => stateOf(batch) === "failed") ?? near[0];
  }

  function tell(row, time) {
    const batch = batchAt(row, time);
    const state = batch
      ? stateOf(batch)
      : ["owed", "done", "missing"].find((state) =>
          row[state].some(([start, end]) => start <= time && time < end),
        );
    status.textContent = `${row.model}, ${span(step(row.unit, time), step(row.unit, time, 1))}: ${LEGEND[state] ?? "nothing"}${batch ? ` (batch ${batch.id})` : ""}`;
  }

  function select(row, time) {
    const [start, end] = [Math.min(anchor, time), Math.max(anchor, time)];
    chosen = { model: row.model, start: step(row.unit, start), end: step(row.unit, end, 1), cursor: time };
    tell(row, time);
    draw();
  }

  function open(slack) {
    const row = rows.find((row) => row.model === chosen?.model);
    if (!row) return;
    const batch = Math.abs(chosen.cursor - anchor) <= slack / 2 && batchAt(row, anchor, slack);
    const subject = batch
      ? { batch: batch.id, model: null, range: null }
      : { batch: null, model: row.model, range: `${chosen.start}_${chosen.end}` };
    go({ ...subject, zoom: view?.join("_") });
  }

  let dragged = null;
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    [dragged, anchor] = [rowAt(event) ?? "axis", timeAt(event)];
    if (dragged !== "axis") select(dragged, anchor);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (dragged === "axis") pan(-event.movementX * perPixel());
    else if (dragged) select(dragged, timeAt(event));
    else if (rowAt(event)) tell(rowAt(event), timeAt(event));
  });
  canvas.addEventListener("lostpointercapture", () => {
    if (dragged !== "axis") open(8 * perPixel());
    dragged = null;
  });
  canvas.addEventListener(
    "wheel",
    (event) => {
      const sideways = event.shiftKey
        ? event.deltaY || event.deltaX
        : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
      if (event.ctrlKey || event.metaKey) zoom(Math.exp(event.deltaY / 200), timeAt(event));
      else if (sideways) pan(sideways * perPixel());
      else return;
      event.preventDefault();
    },
    { passive: false },
  );
  canvas.addEventListener("keydown", (event) => {
    const move = {
      ArrowUp: [-1, 0],
      ArrowDown: [1, 0],
      ArrowLeft: [0, -1],
      ArrowRight: [0, 1],
      PageUp: [-20, 0],
      PageDown: [20, 0],
    }[event.key];
    const other = {
      "+": () => zoom(0.5),
      "=": () => zoom(0.5),
      "-": () => zoom(2),
      0: () => look(null),
      Enter: () => open(0),
    }[event.key];
    if (!rows.length || event.ctrlKey || event.metaKey || !(move || other)) return;
    event.preventDefault();
    if (other) return other();
    const was = rows.findIndex((row) => row.model === chosen?.model);
    const index = was < 0 ? 0 : clamp(was + move[0], 0, rows.length - 1);
    const [row, [from, to]] = [rows[index], bounds()];
    const time =
      was < 0 ? step(row.unit, (row.covers?.[1] ?? to) - 1) : step(row.unit, chosen.cursor, move[1]);
    if (!event.shiftKey || move[0] || was < 0) anchor = time;
    scroller.scrollTop = clamp(
      scroller.scrollTop,
      AXIS + (index + 1) * ROW - scroller.clientHeight,
      index * ROW,
    );
    if (time < from || time >= to) pan(time - (from + to) / 2);
    select(row, time);
  });

  function showFailures() {
    const chip = (batch) =>
      h(
        "a.chip",
        { href: link({ batch: batch.id, model: null, range: null }), "data-key": batch.id },
        `${batch.model} · ${work(batch)}`,
      );
    const rest = data.failed_count - data.failed.length;
    fill(
      failures,
      data.failed_count > 0 && [
        h("strong", null, `✕ ${count(data.failed_count, "batch", "batches")} failed`),
        data.failed.map(chip),
        rest > 0 && h("span", null, `and ${rest} more`),
      ],
    );
  }

  const pair = (text) => (/^-?\d{1,14}_-?\d{1,14}$/.test(text) ? text.split("_").map(Number) : null);

  /** The filter and the zoom are the address's, also when another is pasted or gone back to. */
  function follow() {
    if (!root.isConnected) return removeEventListener("hashchange", follow);
    const { q = "", open, zoom } = route();
    clearTimeout(saving);
    [search.value, unfinished.checked, view] = [q, !!open, pair(zoom)];
    if (data) choose();
    draw();
  }
  addEventListener("hashchange", follow);
  follow();

  return async function update(at, summary) {
    const version = `${at.env} ${summary.revision} ${Math.floor(Date.now() / 60_000)}`;
    if (version !== fetched) {
      data = await get("board", { env: at.env });
      fetched = version;
      choose();
      showFailures();
    }
    const [range, subject] = [pair(at.range), `${at.env} ${at.batch} ${at.model} ${at.range}`];
    if (subject !== opened.subject) {
      const row = data.rows.find((row) => row.batches.some((batch) => `${batch.id}` === at.batch));
      const [start, end] = range ?? row?.batches.find((batch) => `${batch.id}` === at.batch).range ?? [];
      chosen = start == null ? null : { model: at.model ?? row?.model, start, end, cursor: start };
      anchor = start;
      panel.hidden = !at.batch && !(range && at.model);
      opened = {
        subject,
        update: panel.hidden
          ? null
          : at.batch
            ? batchPanel(panel, at.batch)
            : rangePanel(panel, at.env, at.model, range),
      };
    }
    draw();
    if (opened.version !== version) await opened.update?.();
    opened.version = version;
  };
}
