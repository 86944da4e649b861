/** The chart grid: sections of cards that share a zoom and a crosshair. Only cards in view fetch or draw. */

import { arrange, el } from "../base/dom.js";
import { count } from "../base/format.js";
import { post } from "../base/server.js";
import { HeatmapCard } from "./heatmap-card.js";
import { LineCard } from "./line-card.js";
import { sharedPoller } from "./poller.js";
import { chartsOf, PINNED, sectionsFor } from "./sections.js";
import { toolbar } from "./toolbar.js";
import { forgetPage, pageView, View } from "./view.js";

/** @typedef {import("./card.js").Card} Card */

/**
 * @typedef {object} Props
 * @property {string[] | null} runs null follows the run list
 * @property {string[]} [scopes] show only the sections of these scopes
 * @property {string[]} [series] show these alone, as evidence: with no toolbar, and apart from the URL
 * @property {string} [unit] of those series; "share" is shown in percent
 * @property {Record<string, any>} [view] where the evidence starts
 * @property {import("./poller.js").Group[]} [groups] to show in place of their runs
 * @property {boolean} [histograms] the page shows those of the layer that is clicked
 */

const PAGE = 24;

export class Grid {
  /** @type {Props} */ props = { runs: null };
  /** @type {number[] | null} Student's t by degrees of freedom, while the band is an interval. */
  quantiles = null;
  /** @type {Map<string, Card>} */ #cards = new Map();
  /** @type {Map<string, any>} */ #sections = new Map();
  /** @type {Map<string | null, number>} */ #limits = new Map();
  /** @type {{axis: string, at: number, source: Card} | null} */ #pointer = null;
  /** @type {Promise<unknown>[]} */ #requestQueues = [];
  /** @type {AbortController | null} */ #listeners = null;
  /** @type {Promise<number[]> | undefined} */ #quantiles;
  #frame = 0;
  // `update` sets these three, and is called before any card exists.
  /** @type {View} */ view;
  /** @type {import("./poller.js").Poller} */ poller;
  /** @type {ReturnType<typeof toolbar>} */ toolbar;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
    this.notice = el("p.gw-notice", { role: "status", hidden: true });
    this.empty = el("p.gw-empty", { hidden: true });
    this.list = el("div.gw-sections");
    this.more = el("button.gw-button.gw-more", { type: "button", onclick: () => this.#showMore(null) });
    const cardOf = (/** @type {Element} */ element) =>
      this.#cards.get(element.closest("[data-chart]")?.getAttribute("data-chart") ?? "");
    this.visibility = new IntersectionObserver(
      (entries) => {
        for (const { target, isIntersecting } of entries) {
          const card = cardOf(target);
          if (card) card.visible = isIntersecting;
          if (isIntersecting) card?.refresh();
        }
      },
      { root: document.querySelector("[data-testid=stMain]"), rootMargin: "60px" },
    );
    this.sizes = new ResizeObserver((entries) => {
      for (const { target } of entries) cardOf(target)?.refresh();
    });
  }

  /** Whether this is a whole grid, and not a finding's evidence. */
  get complete() {
    return !this.props.series;
  }

  /** Empty while each run has its own line. */
  get groups() {
    if (!this.props.groups) return this.complete ? this.poller.groups : [];
    const charted = (/** @type {string} */ id) => this.props.runs?.includes(id);
    return this.props.groups.map((group) => ({ ...group, runs: group.runs.filter(charted) }));
  }

  /** @param {Props} props */
  update(props) {
    const same = this.#listeners && JSON.stringify(props) === JSON.stringify(this.props);
    this.props = props;
    if (!same) this.#start();
    this.#layOut();
  }

  destroy() {
    this.#listeners?.abort();
    this.visibility.disconnect();
    this.sizes.disconnect();
    for (const card of this.#cards.values()) card.destroy();
    this.#cards.clear();
    forgetPage();
  }

  #start() {
    this.destroy();
    this.#sections.clear();
    this.#listeners = new AbortController();
    const { signal } = this.#listeners;
    this.view = this.complete ? pageView() : new View(this.props.view ?? {});
    // The layer and the steps that a finding led to mean nothing on another tab.
    if (this.view.state.finding && !this.props.histograms) {
      this.view.set({ finding: false, layer: "", pin: [], zoom: null });
    }
    this.poller = sharedPoller(this.view, this.props.runs, signal);
    this.toolbar = toolbar(this);
    const parts = [this.notice, this.empty, this.list, this.more];
    this.root.replaceChildren(...(this.complete ? [this.toolbar.element, ...parts] : parts));
    this.root.classList.toggle("gw-evidence", !this.complete);
    this.view.addEventListener("change", () => this.#layOut(), { signal });
    this.poller.addEventListener(
      "change",
      (event) => this.#onPolled(/** @type {CustomEvent} */ (event).detail),
      {
        signal,
      },
    );
    // When Streamlit writes the address, as on a click in the menu, it leaves our parameters out.
    const rewriter = setInterval(() => this.view.write(), 1000);
    signal.addEventListener("abort", () => clearInterval(rewriter));
    const leaveFullScreen = (/** @type {KeyboardEvent} */ event) => {
      if (event.key === "Escape" && this.view.state.full) this.view.set({ full: "" });
    };
    addEventListener("keydown", leaveFullScreen, { signal });
  }

  /** @param {string[]} changed */
  #onPolled(changed) {
    if (changed.some((part) => part !== "revisions" && part !== "health")) this.#layOut();
    else for (const card of this.#cards.values()) card.refresh();
  }

  /**
   * Runs the first load alone and the rest two at a time, in the order asked, so that the first chart is quick.
   * @param {() => Promise<void>} task
   */
  enqueue(task) {
    const done = (this.#requestQueues.shift() ?? Promise.resolve()).then(task);
    while (this.#requestQueues.length < 2) this.#requestQueues.push(done.catch(() => {}));
    return done;
  }

  /** @param {{axis: string, at: number, source: Card} | null} [pointer] leave out to repeat the last */
  hover(pointer) {
    if (pointer === undefined && !this.#pointer) return;
    if (pointer !== undefined) this.#pointer = pointer;
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      for (const card of this.#cards.values())
        card.showCrosshair(card.visible || card.full ? this.#pointer : null);
    });
  }

  #layOut() {
    const { poller, view, props } = this;
    const all = props.series
      ? [{ name: "", charts: chartsOf(poller.charts, props.series, props.unit) }]
      : sectionsFor(poller.charts, /** @type {any} */ (view.state), props.scopes);
    const sections = all.slice(0, this.#limits.get(null) ?? PAGE);
    /** @type {Set<string>} */
    const used = new Set();
    arrange(
      this.list,
      sections.map((section) => this.#section(section, used)),
    );
    this.more.hidden = all.length === sections.length;
    this.more.textContent = `Show more sections (${count(all.length - sections.length)} left)`;
    for (const [key, card] of this.#cards) {
      if (used.has(key)) continue;
      this.visibility.unobserve(card.element);
      this.sizes.unobserve(card.body);
      card.destroy();
      this.#cards.delete(key);
    }
    this.toolbar.sync();
    this.#explain(all.some((section) => section.charts.length));
    this.#fetchQuantiles();
    for (const card of this.#cards.values()) card.refresh();
  }

  /**
   * @param {import("./sections.js").Section} section
   * @param {Set<string>} used
   */
  #section({ name, charts }, used) {
    let parts = this.#sections.get(name);
    if (!parts) {
      const size = el("small");
      const onclick = () => this.view.toggle("closed", name);
      const toggle = el(
        "button",
        { type: "button", onclick },
        el("i.gw-icon.gw-icon-chevron"),
        el("span", {}, name === PINNED ? "Pinned" : name),
        size,
      );
      const more = el("button.gw-button.gw-more", { type: "button", onclick: () => this.#showMore(name) });
      const cards = el("div.gw-cards");
      const element = el("section.gw-section", {}, this.complete && el("h2", {}, toggle), cards, more);
      parts = { element, toggle, size, cards, more };
      this.#sections.set(name, parts);
    }
    const open = !this.view.state.closed.includes(name);
    const limit = this.#limits.get(name) ?? PAGE;
    const shown = charts.filter(
      (chart, index) => (open && index < limit) || chart.key === this.view.state.full,
    );
    parts.toggle.setAttribute("aria-expanded", String(open));
    parts.size.textContent = count(charts.length);
    parts.more.hidden = !open || shown.length === charts.length;
    parts.more.textContent = `Show more (${count(charts.length - shown.length)} left)`;
    for (const chart of shown) used.add(chart.key);
    arrange(
      parts.cards,
      shown.map((chart) => this.#card(chart).element),
    );
    return parts.element;
  }

  /** @param {import("./poller.js").ChartSpec} spec */
  #card(spec) {
    let card = this.#cards.get(spec.key);
    if (!card) {
      card = spec.kind === "heatmap" ? new HeatmapCard(spec, this) : new LineCard(spec, this);
      this.#cards.set(spec.key, card);
      this.visibility.observe(card.element);
      this.sizes.observe(card.body);
    }
    card.spec = spec;
    return card;
  }

  /** @param {string | null} section null for the list of sections */
  #showMore(section) {
    this.#limits.set(section, (this.#limits.get(section) ?? PAGE) + 2 * PAGE);
    this.#layOut();
  }

  /** @param {boolean} anyCharts */
  #explain(anyCharts) {
    const { poller, view } = this;
    const gone =
      poller.missing === 1
        ? "One chosen run no longer exists."
        : `${poller.missing} chosen runs no longer exist.`;
    this.notice.textContent = poller.error || (poller.missing ? gone : "");
    this.notice.hidden = !this.notice.textContent;
    this.empty.hidden = anyCharts || !poller.loaded;
    if (!poller.runs.length)
      this.empty.textContent = this.props.runs ? "No run to show." : "Choose runs in the list.";
    else if (!poller.charts.length)
      this.empty.textContent = "No points yet. They appear here as they are logged.";
    else if (view.state.filter) {
      const others = poller.list.total - poller.runs.length;
      const hint =
        others > 0 ? ` Only the ticked runs are searched, and ${count(others)} more can be ticked.` : "";
      this.empty.textContent = `No series matches the filter.${hint}`;
    } else this.empty.textContent = "No series of this kind was logged.";
  }

  async #fetchQuantiles() {
    const wanted = () => this.groups.length > 0 && this.view.state.band === "interval";
    if (!wanted()) this.quantiles = null;
    else if (!this.quantiles?.length) {
      this.quantiles = []; // no band, until they have come
      this.#quantiles ??= post("quantiles", {}).then((response) => response.json());
      const quantiles = await this.#quantiles.catch(() => null);
      if (!quantiles) this.#quantiles = undefined;
      else if (wanted()) this.quantiles = quantiles;
      for (const card of this.#cards.values()) card.refresh();
    }
  }
}
