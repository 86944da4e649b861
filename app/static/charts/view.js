/** What the user chose to see. The URL holds it, so that a copied address gives the same view. */

import { query } from "../base/address.js";

/**
 * @typedef {object} Settings what can be set for all charts or for one
 * @property {string} x "step", "elapsed", "wall", or "series:" and a name
 * @property {number} smooth
 * @property {boolean} xlog
 * @property {boolean} ylog
 * @property {boolean} outliers whether the y axis makes room for them
 * @property {number} [ymin]
 * @property {number} [ymax]
 */

/** @typedef {{axis: string, lo: number, hi: number}} Zoom */

/** @typedef {{initial: any, read: (texts: string[]) => any, write: (value: any) => string[]}} Field */

/** @type {(initial?: string) => Field} */
const text = (initial = "") => ({ initial, read: ([value]) => value, write: (value) => [value] });
/** @type {Field} */
const flag = { initial: false, read: ([value]) => value === "1", write: () => ["1"] };
/** @type {Field} */
const list = { initial: [], read: (values) => values, write: (values) => values };

/** @param {any} value */
const isAxis = (value) => typeof value === "string" && /^(step$|elapsed$|wall$|series:.)/.test(value);
/** @param {any} value */
const isWeight = (value) => typeof value === "number" && value >= 0 && value < 1;
/** @param {any} value */
const isFlag = (value) => typeof value === "boolean";
/** @type {Record<string, (value: any) => boolean>} */
const VALID = {
  x: isAxis,
  smooth: isWeight,
  xlog: isFlag,
  ylog: isFlag,
  outliers: isFlag,
  ymin: Number.isFinite,
  ymax: Number.isFinite,
};

/** A reader returns undefined for text that makes no sense, as in a stale or mistyped address. */
const FIELDS = /** @type {Record<string, Field>} */ ({
  project: text(),
  show: {
    initial: null,
    read: ([value]) => value.split(",").filter((id) => id && id !== "none"),
    write: (ids) => [ids.join(",") || "none"],
  },
  follow: flag,
  find: text(),
  filter: text(),
  x: { ...text("step"), read: ([value]) => (isAxis(value) ? value : undefined) },
  smooth: {
    initial: 0.8,
    read: ([value]) => (isWeight(Number(value)) ? Number(value) : undefined),
    write: (value) => [String(value)],
  },
  xlog: flag,
  ylog: flag,
  outliers: flag,
  superseded: flag,
  group: text(),
  band: text("range"),
  zoom: { initial: null, read: ([value]) => readZoom(value), write: (z) => [`${z.axis}:${z.lo}:${z.hi}`] },
  pin: list,
  closed: list,
  layers: text(),
  layer: text(),
  finding: flag,
  full: text(),
  sample: text(),
  charts: { initial: {}, read: ([value]) => readOverrides(value), write: (all) => [JSON.stringify(all)] },
});

/** @param {string} value */
function readZoom(value) {
  const [, axis, from, to] = value.match(/^(.+):([^:]+):([^:]+)$/) ?? [];
  const [lo, hi] = [Number(from), Number(to)];
  return isAxis(axis) && lo < hi && Number.isFinite(hi - lo) ? { axis, lo, hi } : undefined;
}

/** @param {string} value */
function readOverrides(value) {
  /** @param {any} own */
  const valid = (own) => Object.entries(own).filter(([key, setting]) => VALID[key]?.(setting) === true);
  try {
    const charts = Object.entries(JSON.parse(value));
    return Object.fromEntries(charts.map(([chart, own]) => [chart, Object.fromEntries(valid(own))]));
  } catch {
    return undefined;
  }
}

export class View extends EventTarget {
  /** @type {Record<string, any>} */
  state = {};
  #page = location.pathname;
  #timer = 0;

  /** @param {Record<string, any> | null} own given, the view starts from it and stays out of the URL */
  constructor(own = null) {
    super();
    this.inAddress = own === null;
    this.read(this.inAddress ? location.search : "");
    Object.assign(this.state, own);
  }

  /** @param {string} search */
  read(search) {
    const parameters = new URLSearchParams(search);
    clearTimeout(this.#timer);
    this.#page = location.pathname;
    for (const [key, field] of Object.entries(FIELDS)) {
      this.state[key] = (parameters.has(key) ? field.read(parameters.getAll(key)) : null) ?? field.initial;
    }
    this.dispatchEvent(new Event("change"));
  }

  /** @param {Record<string, any>} changes */
  set(changes) {
    Object.assign(this.state, changes);
    this.dispatchEvent(new Event("change"));
    if (!this.inAddress) return;
    // Browsers refuse more than a few history changes a second, which a dragged slider would exceed.
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.write(), "smooth" in changes || "charts" in changes ? 150 : 0);
  }

  /**
   * Adds `item` to a list field, or takes it out.
   * @param {string} key
   * @param {string} item
   */
  toggle(key, item) {
    const items = /** @type {string[]} */ (this.state[key]);
    this.set({ [key]: items.includes(item) ? items.filter((other) => other !== item) : [...items, item] });
  }

  /**
   * @param {string} [chart] leave out for the settings of all charts
   * @returns {Settings}
   */
  settings(chart) {
    const { x, smooth, xlog, ylog, outliers } = this.state;
    return { x, smooth, xlog, ylog, outliers, ...this.overrides(chart) };
  }

  /** @param {string} [chart] */
  overrides(chart) {
    return chart !== undefined && Object.hasOwn(this.state.charts, chart) ? this.state.charts[chart] : {};
  }

  /**
   * @param {string} chart
   * @param {Partial<Settings> | null} changes null puts the chart back on the common settings
   */
  override(chart, changes) {
    const charts = { ...this.state.charts, [chart]: { ...this.overrides(chart), ...changes } };
    if (changes === null) delete charts[chart];
    this.set({ charts });
  }

  /** Puts the view into the address, unless it is there. */
  write() {
    if (!this.inAddress || location.pathname !== this.#page) return;
    const parameters = new URLSearchParams(location.search);
    for (const [key, field] of Object.entries(FIELDS)) {
      parameters.delete(key);
      if (JSON.stringify(this.state[key]) === JSON.stringify(field.initial)) continue;
      for (const value of field.write(this.state[key])) parameters.append(key, value);
    }
    const [now, wanted] = [new URLSearchParams(location.search), new URLSearchParams(parameters)];
    for (const each of [now, wanted]) each.sort();
    if (String(now) !== String(wanted)) {
      history.replaceState({}, "", parameters.size ? `?${query(parameters)}` : location.pathname);
    }
    if (location.pathname.endsWith("/")) workspaceSearch = location.search;
  }
}

/** @type {View | undefined} */
let shared;
let sharedPage = "";
let workspaceSearch = "";

/** The view of the page that is open. Coming back to the Workspace from the menu restores its view. */
export function pageView() {
  if (!shared) {
    const view = new View();
    shared = view;
    addEventListener("popstate", () => {
      if (location.pathname === sharedPage) view.read(location.search);
    });
  }
  if (sharedPage !== location.pathname) {
    sharedPage = location.pathname;
    shared.read(location.search || (sharedPage.endsWith("/") ? workspaceSearch : ""));
    shared.set({});
  }
  return shared;
}

/** Call on leaving a page, so that the next one reads its own address. */
export function forgetPage() {
  if (location.pathname !== sharedPage) sharedPage = "";
}
