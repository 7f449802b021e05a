// Time on a canvas: the calendar's units, the axis, and each model's track.

const [MINUTE, HOUR, DAY] = [6e4, 36e5, 864e5];
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

export const ROW = 28;
export const AXIS = 30;

/** A unit is `{ millis }` or `{ months }`. */
const lengthOf = (unit) => unit.millis || unit.months * 30.44 * DAY;

/** The start of the unit that holds `time`, moved by `steps` units. */
export function step(unit, time, steps = 0) {
  if (unit.millis) return (Math.floor(time / unit.millis) + steps) * unit.millis;
  const date = new Date(time);
  const month = date.getUTCFullYear() * 12 + date.getUTCMonth();
  return Date.UTC(2000, (Math.floor(month / unit.months) + steps) * unit.months - 24_000);
}

const TICKS = [
  ...[5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 2 * DAY, 7 * DAY, 14 * DAY].map((millis) => ({
    millis,
  })),
  ...[1, 3, 6, 12, 24, 60, 120, 600].map((months) => ({ months })),
];

function label(time, unit, isFirst) {
  const date = new Date(time);
  const [year, month, day] = [date.getUTCFullYear(), MONTHS[date.getUTCMonth()], date.getUTCDate()];
  if (unit.months) return unit.months >= 12 ? `${year}` : `${month} ${year}`;
  const clock = time % DAY ? date.toISOString().slice(11, 16) : "";
  return isFirst ? `${month} ${day}, ${year} ${clock}` : clock || `${month} ${day}`;
}

/** Each state has a texture of its own, so that none depends on its colour. */
export function paints(context) {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const texture = (ground, ink, path, width) => {
    const tile = new OffscreenCanvas(16, 16).getContext("2d");
    Object.assign(tile, {
      fillStyle: colour(ground),
      strokeStyle: colour(ink),
      lineWidth: width,
      lineCap: "round",
    });
    tile.fillRect(0, 0, 16, 16);
    tile.stroke(new Path2D(path));
    const pattern = context.createPattern(tile.canvas, "repeat");
    pattern.setTransform(new DOMMatrix().scale(0.5));
    return pattern;
  };
  return {
    colour,
    done: colour("done"),
    running: texture("busy", "surface", "M-4,4l8,-8M0,16l16,-16M12,20l8,-8", 3),
    failed: texture("bad", "surface", "M0,0l16,16M16,0l-16,16", 2),
    owed: texture("owed", "muted", "M4,4h.1M12,12h.1", 3),
    missing: texture("warn-soft", "warn", "M2,8h8", 2),
  };
}

export const stateOf = (batch) =>
  ({ queued: "owed", written: "running", unsettled: "failed" })[batch.state] ?? batch.state;

/** Draws the axis and `rows`, the first of which starts `top` pixels below it. */
export function paint(context, { width, height, from, to, now, rows, top, paints, chosen }) {
  const x = (time) => Math.max(-20, Math.min(width + 20, ((time - from) / (to - from)) * width));
  const pixels = (unit) => (lengthOf(unit) / (to - from)) * width;
  const box = (fill, ...bounds) => {
    context.fillStyle = fill;
    context.fillRect(...bounds);
  };
  context.clearRect(0, 0, width, height);
  const unit = TICKS.find((unit) => pixels(unit) >= 104) ?? TICKS.at(-1);
  const ticks = [];
  for (let time = step(unit, from, 1); time < to; time = step(unit, time, 1)) ticks.push(time);
  for (const time of ticks) box(paints.colour("line-soft"), Math.round(x(time)), 0, 1, height);

  rows.forEach((row, index) => {
    const y = AXIS + top + index * ROW;
    const bar = (state, [start, end], least) => {
      if (end > from && start < to)
        box(paints[state], x(start), y + 5, Math.max(x(end) - x(start), least), ROW - 10);
    };
    for (const state of ["missing", "done", "owed"]) for (const range of row[state]) bar(state, range, 1);
    for (const batch of row.batches) bar(stateOf(batch), batch.range, 2);
    if (row.by_range && row.covers && pixels(row.unit) >= 7) {
      const last = Math.min(to, row.covers[1]);
      for (
        let time = step(row.unit, Math.max(from, row.covers[0]), 1);
        time < last;
        time = step(row.unit, time, 1)
      ) {
        box(paints.colour("surface"), Math.round(x(time)) - 0.5, y + 5, 1, ROW - 10);
      }
    }
    // However far out the view is, a failure stays in sight.
    for (const batch of row.batches)
      if (stateOf(batch) === "failed" && x(batch.range[1]) - x(batch.range[0]) < 8)
        bar("failed", batch.range, 8);
    if (chosen?.model === row.model) {
      Object.assign(context, { strokeStyle: paints.colour("text"), lineWidth: 2 });
      context.strokeRect(
        x(chosen.start) - 1,
        y + 3,
        Math.max(x(chosen.end) - x(chosen.start), 8) + 2,
        ROW - 6,
      );
    }
  });

  box(paints.colour("surface"), 0, 0, width, AXIS);
  box(paints.colour("line"), 0, AXIS - 1, width, 1);
  context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  ticks.forEach((time, index) => {
    box(paints.colour("line"), Math.round(x(time)), AXIS - 18, 1, 18);
    context.fillStyle = paints.colour("muted");
    const text = label(time, unit, index === 0);
    if (x(time) + 5 + context.measureText(text).width < width) context.fillText(text, x(time) + 5, AXIS - 9);
  });
  box(paints.colour("accent"), Math.round(x(now)), AXIS - 5, 1, height);
}
