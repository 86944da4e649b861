/** The Workspace's sidebar: the project, and its runs with colour, status and health. */

import { arrange, el, fill, setOptions } from "../base/dom.js";
import { count, shorten } from "../base/format.js";
import { MOST_CHARTED, sharedPoller } from "../charts/poller.js";
import { pageView } from "../charts/view.js";

export class RunList {
  #listeners = new AbortController();
  /** @type {Map<string, {element: HTMLElement, box: HTMLInputElement, details: HTMLElement, shown: string}>} */
  #rows = new Map();

  /** @param {HTMLElement} root */
  constructor(root) {
    const { signal } = this.#listeners;
    const view = pageView();
    this.view = view;
    this.poller = sharedPoller(view, null, signal);
    const onchange = () =>
      view.set({ project: this.project.value, show: null, follow: false, find: "", zoom: null });
    this.project = el("select.gw-select", { "aria-label": "Project", onchange });
    this.find = el("input.gw-input.gw-search", {
      type: "search",
      placeholder: "Find runs: name, lr < 0.01",
      "aria-label": "Find runs",
      oninput: () => view.set({ find: this.find.value }),
    });
    /** @type {(label: string, ids: () => string[]) => HTMLElement} */
    const choose = (label, ids) =>
      el("button.gw-text-button", { type: "button", onclick: () => this.#choose(ids()) }, label);
    this.summary = el("span");
    this.compare = el("a.gw-link", {}, "Compare");
    this.items = el("ul");
    this.limit = el("p.gw-list-footer");
    this.footer = el("p.gw-list-footer");
    const all = choose("All", () => this.poller.list.rows.map((run) => run.id));
    const none = choose("None", () => []);
    const bar = el("div.gw-list-bar", {}, this.summary, all, none, this.compare);
    root.append(this.project, this.find, bar, this.limit, this.items, this.footer);
    this.poller.addEventListener("change", () => this.update(), { signal });
    view.addEventListener("change", () => this.update(), { signal });
  }

  destroy() {
    this.#listeners.abort();
  }

  update() {
    const { poller, view } = this;
    const { rows, total, matching = 0, error } = poller.list;
    setOptions(
      this.project,
      poller.projects.map((name) => [name, shorten(name, 60)]),
      view.state.project,
    );
    if (this.find.value !== view.state.find) this.find.value = view.state.find;
    const chosen = new Set(poller.chosen);
    this.summary.textContent = poller.loaded ? `${poller.runs.length} of ${count(total)} shown` : "";
    this.compare.href = `compare?runs=${poller.runs.map((run) => run.id).toReversed()}`;
    this.compare.hidden = poller.runs.length < 2;
    const listed = new Set(rows.map((run) => run.id));
    for (const id of this.#rows.keys()) if (!listed.has(id)) this.#rows.delete(id);
    arrange(
      this.items,
      rows.map((run) => this.#row(run, chosen.has(run.id))),
    );
    const rest = matching > rows.length && `Search to reach ${count(matching - rows.length)} older runs.`;
    this.limit.textContent = chosen.size >= MOST_CHARTED ? `The charts take up to ${MOST_CHARTED} runs.` : "";
    this.limit.hidden = !this.limit.textContent;
    fill(this.footer, error || rest || (poller.loaded && !rows.length && "No run matches."));
  }

  /** @param {string[]} ids */
  #choose(ids) {
    this.view.set({ show: ids.slice(0, MOST_CHARTED), follow: false });
  }

  /**
   * @param {{id: string, name: string, label: string, colour: string, status: string}} run
   * @param {boolean} chosen
   */
  #row(run, chosen) {
    let row = this.#rows.get(run.id);
    if (!row) {
      const onchange = () => {
        const known = new Set([...this.poller.runs, ...this.poller.list.rows].map((other) => other.id));
        const others = this.poller.chosen.filter((id) => id !== run.id && known.has(id));
        this.#choose(box.checked ? [run.id, ...others] : others);
      };
      const box = el("input", { type: "checkbox", onchange });
      const details = el("span.gw-list-details");
      row = { element: el("li", { "data-run": run.id }, box, details), box, details, shown: "" };
      this.#rows.set(run.id, row);
    }
    row.box.checked = chosen;
    const health = this.poller.health[run.id];
    const showing = JSON.stringify([run, health?.level, health?.label]);
    if (showing !== row.shown) {
      row.shown = showing;
      row.element.style.setProperty("--gw-run", `var(${run.colour})`);
      row.box.setAttribute("aria-label", run.name);
      const href = `run?run=${encodeURIComponent(run.id)}`;
      const only = { type: "button", title: "Show only this run", onclick: () => this.#choose([run.id]) };
      fill(
        row.details,
        el(
          "a.gw-link.gw-keep-end",
          { href, title: run.name, "aria-label": run.name },
          el("bdi", {}, run.label),
        ),
        el("button.gw-text-button", only, "only"),
        el(`span.gw-status.gw-${run.status}`, { title: run.status }, run.status),
        health &&
          el(`a.gw-link.gw-health.gw-${health.level}`, {
            href,
            title: health.label,
            "aria-label": health.label,
          }),
      );
    }
    return row.element;
  }
}
