// Building elements, and writing values for people. Text is always set as text, never as HTML.

/** An element. `tag` may carry classes, as in "div.card.wide". Children that are false or null are left out. */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const isSvg = ["svg", "path"].includes(name);
  const element = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", name)
    : document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** Replaces the children of `parent`. Focus returns to the element with the same `data-key`. */
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...present(children));
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en-US")} ${n === 1 ? one : many}`;
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** A time in UTC, without the parts that are zero. */
export function when(time) {
  return new Date(time).toISOString().slice(0, 16).replace("T", " ").replace(" 00:00", "");
}

/** A half-open range. Whole days are shown with the last one included, as the commands show them. */
export function span(start, end) {
  const [from, to] = [start, end].map((time) => +new Date(time));
  if (from % 864e5 || to % 864e5) return `${when(from)} to ${when(to)}`;
  return to - from === 864e5 ? when(from) : `${when(from)} to ${when(to - 864e5)}`;
}

export function duration(millis) {
  if (millis == null) return "";
  const seconds = Math.round(millis / 1000);
  if (millis < 1000) return `${millis} ms`;
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

/** What a batch does: its range, or the work that has none. */
export function work(batch) {
  const chores = {
    load: "all rows",
    shape: "its table",
    clear: "leftover rows",
    swap: "its rebuilt rows",
    views: "its views",
  };
  return batch.work === "load" && batch.range ? span(batch.range.start, batch.range.end) : chores[batch.work];
}

const TONES = {
  good: ["✓", "ok", "done", "up"],
  busy: ["▶\uFE0E", "running", "written"],
  bad: ["✕", "failed", "down", "unsettled", "held"],
  warn: ["!", "late", "abandoned", "draining", "retried"],
  still: ["II", "paused"],
};

/** A state as a sign and a word, so that its colour is never needed. */
export function badge(state) {
  const [tone, [sign]] = Object.entries(TONES).find(([, words]) => words.includes(state)) ?? ["idle", ["○"]];
  return h(`span.badge.${tone}`, null, h("span", { "aria-hidden": "true" }, sign), state);
}

export function table(headings, rows) {
  const cells = (row) =>
    h(
      "tr",
      null,
      row.map((cell) => h("td", null, cell)),
    );
  const head = h(
    "thead",
    null,
    h(
      "tr",
      null,
      headings.map((heading) => h("th", { scope: "col" }, heading)),
    ),
  );
  return h("div.scroll", null, h("table", null, head, h("tbody", null, rows.map(cells))));
}

/** A list of names and values, without those that have no value. */
export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => present([value]).length);
  return h(
    "dl",
    null,
    given.map(([name, value]) => [h("dt", null, name), h("dd", null, value)]),
  );
}

/** Prose in which `this` is code. */
export const prose = (text) =>
  text.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));

export const empty = (title, advice) =>
  h("div.empty", null, h("h2", null, title), h("p", null, prose(advice)));

const KEYWORDS =
  "select|from|where|group|order|by|having|join|left|right|full|inner|outer|cross|on|using|as|and|or|not|in|is|null|" +
  "between|case|when|then|else|end|with|union|all|distinct|over|partition|limit|cast|insert|into|delete|merge|" +
  "create|table|view|update|set|values|model|interval|qualify";
const TOKEN = new RegExp(
  String.raw`(--.*|/\*[^]*?\*/)|('(?:[^']|'')*')|(@\w+|\{[{%][^]*?[%}]\})|"[^"]*"|\b(${KEYWORDS})\b`,
  "gi",
);

export function sql(text) {
  const parts = [];
  let done = 0;
  for (const match of text.slice(0, 100_000).matchAll(TOKEN)) {
    const kind = ["comment", "string", "macro", "keyword"].find((_, index) => match[index + 1]);
    if (!kind) continue;
    parts.push(text.slice(done, match.index), h(`span.${kind}`, null, match[0]));
    done = match.index + match[0].length;
  }
  return h("pre.sql", { tabindex: 0 }, parts, text.slice(done));
}
