// The file that `mesh dag` writes: the diagram alone, with its data in the page.

import { diagram, nearest } from "./diagram.js";
import { count, fill, h } from "./dom.js";

const MOST_NODES = 300;
const nodes = new Map(
  JSON.parse(document.getElementById("nodes").textContent).map((node) => [node.name, node]),
);
const [root, note] = [h("div.diagram"), h("span.muted")];
const onchange = ({ target }) => (location.hash = encodeURIComponent(target.value));
const search = h("input", {
  type: "search",
  list: "names",
  placeholder: "Find a model",
  "aria-label": "Find a model",
  onchange,
});
const names = h(
  "datalist",
  { id: "names" },
  [...nodes.keys()].map((name) => h("option", null, name)),
);
document.body.append(
  h("header.top", null, h("span.brand", null, "mesh"), search, names, note),
  h("main", null, root),
);
const draw = diagram(root, (name) => `#${encodeURIComponent(name)}`);

function show() {
  const asked = decodeURIComponent(location.hash.slice(1));
  const isLarge = nodes.size > MOST_NODES;
  const selected = nodes.has(asked) ? asked : isLarge ? [...nodes.keys()].at(-1) : null;
  const shown = isLarge ? nearest(nodes, selected, MOST_NODES) : nodes;
  fill(
    note,
    isLarge
      ? `${shown.size} of ${count(nodes.size, "table")}, around ${selected}`
      : count(nodes.size, "table"),
  );
  draw({ nodes: [...nodes.values()].filter((node) => shown.has(node.name)), selected });
}

addEventListener("hashchange", show);
show();
