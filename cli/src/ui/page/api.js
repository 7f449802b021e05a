// The server, and the page's address, which holds everything needed to share what is on screen.

import { h, prose } from "./dom.js";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(path, options) {
  const token = sessionStorage.getItem("token");
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new ApiError(0, "`mesh ui` does not answer. This page keeps trying.");
  });
  if (!response.ok) throw new ApiError(response.status, await response.text());
  return response.json();
}

const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

export const get = (path, values = {}) => request(`${path}?${query(values)}`);
export const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });

export function toast(text, tone = "") {
  const close = h("button.plain", { "aria-label": "Dismiss", onclick: () => note.remove() }, "✕");
  const note = h(`div.toast.${tone}`, null, h("span", null, prose(text)), close);
  document.getElementById("toasts").append(note);
  if (!tone) setTimeout(() => note.remove(), 5000);
}

/** A button that asks the server to act, and says what came of it. */
export function action(label, path, body, { style = "", question, after } = {}) {
  const onclick = async ({ currentTarget: button }) => {
    if (question && !(await ask(question, label))) return;
    button.disabled = true;
    try {
      toast((await post(path, body)).message);
      after?.();
    } catch (error) {
      toast(error.message, "bad");
    }
    button.disabled = false;
    dispatchEvent(new Event("acted"));
  };
  return h(`button.${style}`, { onclick, "data-key": `${path} ${JSON.stringify(body)}` }, label);
}

function ask(question, label) {
  const buttons = [h("button", { value: "" }, "Go back"), h("button.danger", { value: "yes" }, label)];
  const dialog = h("dialog", null, h("p", null, question), h("form.row", { method: "dialog" }, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue)),
  ).finally(() => dialog.remove());
}

/** The view's name and its parameters, from an address like `#board?batch=7`. */
export function route() {
  const [view, parameters] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(parameters)), view: view || "models" };
}

/** The address with some parameters changed. Another view keeps only the environment. */
export function link(changes) {
  const current = route();
  const { view, ...parameters } = { ...(changes.view ? { env: current.env } : current), ...changes };
  return `#${view}?${query(parameters)}`.replace(/\?$/, "");
}

export function go(changes) {
  location.hash = link(changes);
}

/** Records something in the address without making it a step in the browser's history. */
export function remember(changes) {
  history.replaceState(null, "", link(changes));
}
