// A graph of tables that can be panned and zoomed, with the path of one column drawn through it.

import { clamp, fill, h } from "./dom.js";

const HEAD = 48;
const ROW = 24;
const MOST_COLUMNS = 12;
/** Half the width of the narrowest node. */
const REACH = 56;

/** The names of `start` and its nearest ancestors and descendants: `most` in all, or fewer. */
export function nearest(nodes, start, most) {
  const children = Map.groupBy(
    [...nodes.values()].flatMap((node) => node.parents.map((parent) => [parent, node.name])),
    ([parent]) => parent,
  );
  const found = new Set([start]);
  const queue = [
    [start, "up"],
    [start, "down"],
  ];
  for (const [name, direction] of queue) {
    const next =
      direction === "up" ? nodes.get(name).parents : (children.get(name) ?? []).map(([, child]) => child);
    for (const other of next) {
      if (found.size >= most || found.has(other)) continue;
      found.add(other);
      queue.push([other, direction]);
    }
  }
  return found;
}

/**
 * Returns `draw({ nodes, selected, columns, links, traced })`. `columns` maps a table to the columns to list in
 * it, and `links` are pairs of [table, column]. `href(table, column)` says where a click leads.
 */
export function diagram(root, href) {
  const plane = h("div.plane");
  const camera = { x: 0, y: 0, scale: 1 };
  let [size, boxes, laidOut] = [{ width: 0, height: 0 }, new Map(), ""];

  const aim = () =>
    (plane.style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`);
  const zoom = (factor, x = root.clientWidth / 2, y = root.clientHeight / 2) => {
    const by = clamp(camera.scale * factor, 0.05, 2) / camera.scale;
    Object.assign(camera, {
      x: x - (x - camera.x) * by,
      y: y - (y - camera.y) * by,
      scale: camera.scale * by,
    });
    aim();
  };
  const centre = (x, y, scale = camera.scale) => {
    Object.assign(camera, {
      x: root.clientWidth / 2 - x * scale,
      y: root.clientHeight / 2 - y * scale,
      scale,
    });
    aim();
  };
  const fitting = () =>
    Math.min(1, (root.clientWidth - 48) / size.width, (root.clientHeight - 96) / size.height);
  const fit = () => centre(size.width / 2, size.height / 2, fitting());
  const reveal = (box) => {
    const [x, y] = [box.x * camera.scale + camera.x, box.y * camera.scale + camera.y];
    const margin = (box.width / 2) * camera.scale;
    if (x < margin || x > root.clientWidth - margin || y < 30 || y > root.clientHeight - 30)
      centre(box.x, box.y);
  };

  const button = (text, label, onclick) => h("button", { "aria-label": label, title: label, onclick }, text);
  const tools = [
    button("+", "Zoom in", () => zoom(1.3)),
    button("−", "Zoom out", () => zoom(1 / 1.3)),
    button("Fit", "Show everything", fit),
  ];
  root.append(plane, h("div.tools.group", null, tools));
  root.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const { left, top } = root.getBoundingClientRect();
      zoom(Math.exp(-event.deltaY / 500), event.clientX - left, event.clientY - top);
    },
    { passive: false },
  );
  root.addEventListener(
    "pointerdown",
    (event) => event.target.closest("a, button") || root.setPointerCapture(event.pointerId),
  );
  root.addEventListener("pointermove", (event) => {
    if (!root.hasPointerCapture(event.pointerId)) return;
    Object.assign(camera, { x: camera.x + event.movementX, y: camera.y + event.movementY });
    aim();
  });
  root.addEventListener("focusin", (event) => {
    const box = boxes.get(event.target.closest(".node")?.dataset.name);
    if (box && event.target.matches(":focus-visible")) reveal(box);
  });

  let routes = [];
  function layOut(nodes, columns) {
    const graph = new dagre.graphlib.Graph().setGraph({
      rankdir: "LR",
      nodesep: 20,
      ranksep: 44,
      edgesep: 6,
    });
    for (const { name, kind } of nodes) {
      const listed = columns.get(name) ?? [];
      const own = name.split(".").at(-1).length;
      const longest = Math.max(
        own,
        (name.length - own + kind.length + 2) * 0.75,
        ...listed.map((column) => column.length),
      );
      const height = HEAD + Math.min(listed.length, MOST_COLUMNS + 1) * ROW + (listed.length ? 6 : 0);
      graph.setNode(name, { width: clamp(longest * 7.4 + 26, 2 * REACH, 300), height });
    }
    for (const { name, parents } of nodes) {
      for (const parent of parents.filter((parent) => graph.hasNode(parent))) graph.setEdge(parent, name, {});
    }
    dagre.layout(graph);
    size = graph.graph();
    boxes = new Map(graph.nodes().map((name) => [name, graph.node(name)]));
    routes = graph
      .edges()
      .map((edge) => ({ from: edge.v, to: edge.w, via: graph.edge(edge).points.slice(1, -1) }));
  }

  function curve({ from, to, via }, rows, classes) {
    const end = (box, side, row) => ({
      x: box.x + (side * box.width) / 2,
      y: box.y - box.height / 2 + (row < 0 ? HEAD / 2 : HEAD + (Math.min(row, MOST_COLUMNS) + 0.5) * ROW),
    });
    // A route has a point in each gap and each rank that it crosses. Only those in ranks avoid anything.
    const points = [
      end(boxes.get(from), 1, rows[0]),
      ...via
        .filter((_, index) => index % 2)
        .flatMap(({ x, y }) => [
          { x: x - REACH, y },
          { x: x + REACH, y },
        ]),
      end(boxes.get(to), -1, rows[1]),
    ];
    const bend = ({ x, y }, index) => {
      const middle = (points[index].x + x) / 2;
      return `C${middle},${points[index].y} ${middle},${y} ${x},${y}`;
    };
    return h(`path.${classes}`, {
      d: `M${points[0].x},${points[0].y}${points.slice(1).map(bend).join("")}m-6,-4l6,4l-6,4`,
    });
  }

  function card({ name, kind }, listed, selected, traced) {
    const { x, y, width, height } = boxes.get(name);
    const parts = name.split(".");
    const title = [
      h("strong", null, parts.pop()),
      h("small", null, [parts.join("."), kind].filter(Boolean).join(" · ")),
    ];
    const row = (column) =>
      h(
        "a.column",
        {
          href: href(name, column),
          "data-key": `${name} ${column}`,
          "aria-current": name === selected && column === traced && "true",
        },
        column,
      );
    const rest = listed.length - MOST_COLUMNS;
    return h(
      `div.node.${name === selected ? "selected" : ""}.${kind === "source" ? "source" : ""}`,
      {
        "data-name": name,
        style: {
          left: `${x - width / 2}px`,
          top: `${y - height / 2}px`,
          width: `${width}px`,
          height: `${height}px`,
        },
      },
      h("a.head", { href: href(name), title: name, "data-key": name }, title),
      listed.slice(0, MOST_COLUMNS).map(row),
      rest > 0 && h("span.column.muted", null, `and ${rest} more`),
    );
  }

  return function draw({ nodes, selected, columns = new Map(), links = [], traced }) {
    const shape = JSON.stringify([
      nodes.map((node) => [node.name, node.parents]),
      [...columns],
      root.clientWidth,
    ]);
    if (shape !== laidOut) {
      laidOut = shape;
      layOut(nodes, columns);
      const focus = boxes.get(selected);
      if (fitting() < 0.55 && focus) centre(focus.x, focus.y, 0.8);
      else fit();
    }
    const touches = (route) => [route.from, route.to].includes(selected);
    const edges = !traced && routes.map((route) => curve(route, [-1, -1], touches(route) ? "lit" : ""));
    const byEnds = new Map(routes.map((route) => [`${route.from} ${route.to}`, route]));
    const path = links.map((ends) => {
      const route = byEnds.get(`${ends[0][0]} ${ends[1][0]}`);
      return (
        route &&
        curve(
          route,
          ends.map(([name, column]) => columns.get(name).indexOf(column)),
          "lit.trace",
        )
      );
    });
    const cards = nodes.map((node) => card(node, columns.get(node.name) ?? [], selected, traced));
    fill(
      plane,
      h("svg", { width: size.width, height: size.height, "aria-hidden": "true" }, edges, path),
      cards,
    );
    if (boxes.has(selected)) reveal(boxes.get(selected));
  };
}
