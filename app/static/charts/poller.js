/** Polls the server for which runs there are, which charts they have, and whose data changed. */

import { post } from "../base/server.js";

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} name
 * @property {string} label the part of its name that differs from the others
 * @property {string} colour a CSS variable
 * @property {string} status
 * @property {number[]} resumes the step at which each later attempt began
 */

/**
 * @typedef {object} Group
 * @property {string} name
 * @property {string} label
 * @property {string} colour
 * @property {string[]} runs
 * @property {string} note why its runs are no plain repeats; empty if they are
 */

/**
 * @typedef {object} ChartSpec
 * @property {string} key
 * @property {"line" | "heatmap"} kind
 * @property {string} title
 * @property {string} section
 * @property {string[]} series
 * @property {string[]} runs the runs that have a heat map's series
 * @property {string[]} aliases the tags under which imported series were first logged
 * @property {string} unit
 * @property {string} note
 * @property {boolean} noisy whether smoothing applies
 */

/** @typedef {{title: string, severity: string, step: number | null}} Finding */
/** @typedef {{level: string, label: string, findings: Finding[]}} Health */

const POLL_MS = 500;
const LONGEST_POLL_MS = 4000;
const MS_FOR_EACH_SERIES = 0.5;
const HEALTH_MS = 3000;
const MOST_FOLLOWED = 20;
export const MOST_CHARTED = 100;

/** Fires "change" with the names of the parts that changed. */
export class Poller extends EventTarget {
  /** @type {string[]} */ projects = [];
  project = "";
  /** @type {{rows: Omit<Run, "resumes">[], total: number, matching?: number, newest: string[], error?: string}} */
  list = { rows: [], total: 0, newest: [] };
  /** @type {Run[]} */ runs = [];
  /** @type {string[]} the config keys in which the runs differ */ keys = [];
  /** @type {Group[]} */ groups = [];
  /** @type {ChartSpec[]} */ charts = [];
  /** @type {Record<string, number>} */ revisions = {};
  /** @type {Record<string, Health>} */ health = {};
  /** Chosen runs that no longer exist. */ missing = 0;
  error = "";
  loaded = false;

  /** @type {Record<string, string>} */ #digests = {};
  #lastRequest = "";
  #busy = false;
  #stopped = false;
  #timer = 0;
  #healthDue = Number.POSITIVE_INFINITY;

  /**
   * @param {import("./view.js").View} view
   * @param {string[] | null} fixed the runs of a page that has no run list
   */
  constructor(view, fixed) {
    super();
    this.view = view;
    this.fixed = fixed;
    view.addEventListener("change", this.#onView);
    this.#poll();
  }

  stop() {
    this.#stopped = true;
    clearTimeout(this.#timer);
    this.view.removeEventListener("change", this.#onView);
  }

  /** The ids of the chosen runs, even before the server has answered. */
  get chosen() {
    const { show } = this.view.state;
    const allGone = show?.length > 0 && show.length === this.missing && this.#lastRequest.includes(show[0]);
    return /** @type {string[]} */ (this.fixed ?? (allGone ? null : show) ?? this.runs.map((run) => run.id));
  }

  #request() {
    const { project, show, find, group } = this.view.state;
    return this.fixed ? { runs: this.fixed, group } : { project, find, group, runs: show, list: true };
  }

  /** A poll costs the server more for each series of a live run, so runs with many are polled less often. */
  #pause() {
    const live = this.runs.some((run) => run.status === "running");
    const series = live ? this.charts.reduce((sum, chart) => sum + chart.series.length, 0) : 0;
    return Math.min(LONGEST_POLL_MS, Math.max(POLL_MS, series * MS_FOR_EACH_SERIES));
  }

  #onView = () => {
    if (!this.#busy && JSON.stringify(this.#request()) !== this.#lastRequest) this.#poll();
  };

  async #poll() {
    clearTimeout(this.#timer);
    if (this.#stopped) return;
    this.#busy = true;
    const request = this.#request();
    this.#lastRequest = JSON.stringify(request);
    try {
      if (!document.hidden || !this.loaded) {
        const answer = await (await post("state", { ...request, have: this.#digests })).json();
        if (!this.#stopped && JSON.stringify(this.#request()) === this.#lastRequest) this.#accept(answer);
      }
    } catch (error) {
      this.error = error instanceof TypeError ? "The server does not answer. Trying again…" : String(error);
      this.#announce(["error"]);
    }
    this.#busy = false;
    const stale = JSON.stringify(this.#request()) !== this.#lastRequest;
    this.#timer = setTimeout(() => this.#poll(), stale ? 0 : this.#pause());
    if (!stale && !document.hidden && performance.now() > this.#healthDue) this.#checkHealth();
  }

  /** @param {{parts: Record<string, any>, digests: Record<string, string>}} answer */
  #accept({ parts, digests }) {
    const changed = [...Object.keys(parts), ...(this.error ? ["error"] : [])];
    const known = new Set(parts.project === undefined ? this.list.newest : parts.list?.newest);
    // Findings take longer than curves, so the first charts go ahead of them.
    if (!this.loaded) this.#healthDue = performance.now() + POLL_MS / 2;
    else if ((parts.runs || parts.list) && Number.isFinite(this.#healthDue)) this.#healthDue = 0;
    const first = !this.loaded;
    Object.assign(this, parts, { error: "", loaded: true });
    this.#digests = digests;
    if (!this.fixed) this.#follow(first ? [] : this.list.newest.filter((id) => !known.has(id)));
    if (changed.length) this.#announce(changed);
  }

  /**
   * Until the user picks runs, the shown runs stay and each new run is added. The address lists them all.
   * @param {string[]} started
   */
  #follow(started) {
    const { show, follow, project } = this.view.state;
    if (project !== this.project) this.view.set({ project: this.project });
    if (show && !follow) return;
    const ids = new Set([...started, ...this.runs.map((run) => run.id)]);
    // To make room, drop the oldest runs that have ended. A running one is never dropped.
    for (const run of this.runs.toReversed()) {
      if (ids.size > MOST_FOLLOWED && run.status !== "running") ids.delete(run.id);
    }
    const wanted = [...ids].slice(0, MOST_CHARTED);
    if (wanted.length && String(wanted) !== String(show)) this.view.set({ show: wanted, follow: true });
  }

  async #checkHealth() {
    this.#healthDue = Number.POSITIVE_INFINITY;
    const ids = [...new Set([...this.runs, ...this.list.rows].map((run) => run.id))];
    const charted = this.runs.map((run) => run.id);
    let pending = false;
    try {
      const answer = await (await post("health", { runs: ids, charted, have: this.#healthDigests })).json();
      pending = answer.pending;
      Object.assign(this.#healthDigests, answer.digests);
      Object.assign(this.health, answer.parts);
      if (Object.keys(answer.parts).length) this.#announce(["health"]);
    } catch {
      // The next poll of the state says what is wrong with the server.
    }
    this.#healthDue = performance.now() + HEALTH_MS;
    if (pending && !this.#stopped) this.#checkHealth();
  }

  /** @type {Record<string, string>} */ #healthDigests = {};

  /** @param {string[]} parts */
  #announce(parts) {
    this.dispatchEvent(new CustomEvent("change", { detail: parts }));
  }
}

/** @type {Map<string, {poller: Poller, users: number}>} */
const pollers = new Map();

/**
 * Widgets that show the same runs share one poller.
 * @param {import("./view.js").View} view
 * @param {string[] | null} fixed
 * @param {AbortSignal} signal ends this use of it
 */
export function sharedPoller(view, fixed, signal) {
  const key = JSON.stringify([fixed, view.inAddress]);
  const entry = pollers.get(key) ?? { poller: new Poller(view, fixed), users: 0 };
  pollers.set(key, entry);
  entry.users += 1;
  signal.addEventListener("abort", () => {
    entry.users -= 1;
    if (entry.users > 0) return;
    entry.poller.stop();
    pollers.delete(key);
  });
  return entry.poller;
}
