// The model graph: a list to search, the diagram, and one model's details and column lineage.

import { get, go, link, remember, route } from "./api.js";
import { diagram, nearest } from "./diagram.js";
import { count, empty, facts, fill, h, sql } from "./dom.js";

/** More than this cannot be read at once, and takes long to lay out. */
const MOST_NODES = 60;
const MOST_LISTED = 300;

export function models(root) {
  const oninput = () => {
    remember({ q: search.value });
    list();
  };
  const onkeydown = (event) => {
    const links = [search, ...results.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      event.preventDefault();
      links[links.indexOf(event.target) + step]?.focus();
    }
    if (event.key === "Enter" && event.target === search) links[1]?.click();
  };
  const search = h("input", {
    type: "search",
    placeholder: "Search models  /",
    "aria-label": "Search models",
    value: route().q,
    oninput,
  });
  const [results, sources, note] = [
    h("nav.results", { "aria-label": "Models" }),
    h("div.group"),
    h("p.note"),
  ];
  const [canvas, details, nothing] = [
    h("div.diagram", null, note),
    h("aside.panel", { hidden: true }),
    h("div.cover", { hidden: true }),
  ];
  root.append(h("div.finder", { onkeydown }, sources, search, results), canvas, details);
  canvas.append(nothing);
  const href = (model, column) => link({ model, column });
  const draw = diagram(canvas, href);
  let [nodes, selected, loaded, shown] = [new Map(), null, "", ""];

  function list() {
    const words = search.value.toLowerCase().split(/\s+/);
    const text = (node) =>
      `${node.name} ${node.kind} ${node.owner ?? ""} ${node.tags.join(" ")}`.toLowerCase();
    const found = [...nodes.values()].filter((node) => words.every((word) => text(node).includes(word)));
    const first = found.sort((a, b) => (a.name < b.name ? -1 : 1)).slice(0, MOST_LISTED);
    const schema = ({ name }) => name.slice(0, Math.max(name.lastIndexOf("."), 0));
    const item = ({ name }) =>
      h(
        "a",
        { href: href(name), title: name, "data-key": name, "aria-current": name === selected && "true" },
        name.split(".").at(-1),
      );
    const groups = [...Map.groupBy(first, schema)].map(([name, members]) => [
      h("h3", null, name || "no schema"),
      members.map(item),
    ]);
    const rest = found.length - first.length;
    fill(
      results,
      groups,
      rest > 0 && h("p.muted", null, `and ${count(rest, "other")}`),
      nodes.size > 0 && !found.length && h("p.muted", null, "No model matches."),
    );
  }

  return async function update(at, summary) {
    const generation = summary.generations[at.env];
    const env = at.from === "files" || generation == null ? null : at.env;
    const state = JSON.stringify([env, generation, at.from, at.model, at.column]);
    if (state === shown) return;
    const choice = (label, from, active) =>
      h("button", { "aria-pressed": `${active}`, "data-key": label, onclick: () => go({ from }) }, label);
    fill(
      sources,
      generation == null
        ? h("span.muted", null, `In the files; ${at.env} is not deployed`)
        : [choice(`In ${at.env}`, null, !!env), choice("In the files", "files", !env)],
    );
    if (loaded !== `${env} ${generation}`) {
      const graph = await get("graph", { env });
      nodes = new Map(graph.nodes.map((node) => [node.name, node]));
      loaded = `${env} ${generation}`;
      nothing.hidden = nodes.size > 0;
      fill(
        nothing,
        graph.error
          ? empty("The project does not load", "Fix this, then reload the page.")
          : empty("No models yet", "Add a file under `models/`, or start from an example with `mesh init`."),
      );
      if (graph.error) nothing.firstChild.append(h("pre.error", null, graph.error));
    }
    selected = nodes.has(at.model) ? at.model : null;
    const [model, trace] = await Promise.all([
      selected && get("model", { env, model: selected }),
      selected &&
        at.column &&
        get("lineage", { env, model: selected, column: at.column }).catch((error) => ({ error })),
    ]);
    shown = state;
    details.hidden = !model;
    if (model) fill(details, describe(model, at.column, trace, href));
    list();
    if (nodes.size) drawGraph(trace?.upstream && trace, at.column);
  };

  function drawGraph(trace, column) {
    const { columns, links } = trace ? pathOf(trace) : {};
    const centre = selected ?? [...nodes.keys()].at(-1);
    const isLarge = nodes.size > MOST_NODES;
    const names = trace
      ? new Set([...columns.keys()].slice(0, MOST_NODES))
      : isLarge
        ? nearest(nodes, centre, MOST_NODES)
        : nodes;
    const path = trace && `The path of ${selected}.${column}`;
    const cut =
      trace && columns.size > names.size && `: the nearest ${names.size} of ${count(columns.size, "table")}`;
    fill(
      note,
      trace ? [path, cut] : isLarge && `${names.size} of ${count(nodes.size, "table")}, around ${centre}`,
    );
    draw({
      nodes: [...nodes.values()].filter((node) => names.has(node.name)),
      selected,
      columns,
      links,
      traced: trace && column,
    });
  }
}

/** The columns of each table on a trace, nearest tables first, and the links between them. */
function pathOf({ upstream, downstream }) {
  const [columns, links] = [new Map(), []];
  const hops = [upstream, downstream]
    .flatMap((path) => path.map((hop, index) => ({ hop, index })))
    .sort((a, b) => a.index - b.index);
  const ends = new Map(hops.map(({ hop }) => [`${hop.table}.${hop.column}`, [hop.table, hop.column]]));
  for (const [table, column] of ends.values()) columns.set(table, [...(columns.get(table) ?? []), column]);
  for (const hop of upstream) links.push(...hop.next.map((id) => [ends.get(id), [hop.table, hop.column]]));
  for (const hop of downstream) links.push(...hop.next.map((id) => [[hop.table, hop.column], ends.get(id)]));
  return { columns, links };
}

function describe(model, traced, trace, href) {
  const column = ({ name, type, description }) => {
    const isTraced = name === traced;
    const head = h(
      "a",
      { href: href(model.name, isTraced ? null : name), "data-key": name, "aria-expanded": `${isTraced}` },
      h("code", null, name === "*" ? "* (not known)" : name),
      h("small", null, type),
      description && h("span.muted", null, description),
    );
    return h("li", null, head, isTraced && trace && lineage(trace, href));
  };
  return [
    h(
      "header",
      null,
      h("h2", null, model.name),
      h("a.close", { href: href(null, null), "aria-label": "Close", "data-closes": true }, "✕"),
    ),
    model.description && h("p.description", null, model.description),
    facts({
      Kind: model.kind,
      Owner: model.owner,
      Schedule: model.cron && h("code", null, model.cron),
      Tags: model.tags.map((tag) => h("span.tag", null, tag)),
      Audits: model.audits.join(", "),
      File: model.path && h("code", null, model.path),
    }),
    model.has_table &&
      h("p", null, h("a", { href: link({ view: "board", q: model.name }) }, "Show its backfill")),
    h("h3", null, "Columns", h("small", null, "choose one to trace it")),
    h("ul.columns", null, model.columns.map(column)),
    model.text && [h("h3", null, "Definition"), sql(model.text.trim())],
  ];
}

function lineage({ upstream, downstream, sources, error }, href) {
  if (error) return h("p.trace", null, error.message);
  const links = (hops) => [
    hops
      .slice(0, 20)
      .map((hop) => h("a", { href: href(hop.table, hop.column) }, `${hop.table}.${hop.column}`)),
    hops.length > 20 && `and ${count(hops.length - 20, "other")}`,
  ];
  const origins = upstream.filter((hop) => sources.includes(`${hop.table}.${hop.column}`));
  const doubts = new Set([...upstream, ...downstream].flatMap((hop) => hop.doubts));
  return h(
    "div.trace",
    null,
    upstream[0].expression && sql(upstream[0].expression),
    facts({
      "Comes from": origins.length ? links(origins) : "no other column",
      "Goes to": downstream.length > 1 ? links(downstream.slice(1)) : "no other model",
      "Not certain": [...doubts].map((doubt) => h("span", null, doubt)),
    }),
  );
}
