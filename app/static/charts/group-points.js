/** One chart's group curves. The server works them out, since a mean needs more points than are drawn. */

import { postItems } from "../base/server.js";

/**
 * @typedef {object} GroupCurve
 * @property {Record<string, Float64Array>} columns as api/views/group_curve.py describes them
 * @property {boolean} averaged whether a point stands for a stretch of steps
 * @property {number} members the runs that have the series
 * @property {number} total points in the longest of them
 * @property {number} extent steps that the longest covers
 * @property {string[]} unplaced runs that lack the series on the x axis
 * @property {{run: string, x: number, step: number, broke: boolean}[]} departures
 */

const PAUSE_FOR_EACH_MS = 10;

export class GroupPoints {
  /** @type {Map<string, {curve: GroupCurve, revisions: string}>} */ #cache = new Map();
  #shape = "";
  #due = 0;

  /**
   * @param {import("./poller.js").Group} group
   * @param {string} name
   */
  get(group, name) {
    return this.#cache.get(`${group.runs}/${name}`)?.curve;
  }

  /**
   * @param {import("./poller.js").Group[]} groups
   * @param {string[]} names
   * @param {Record<string, number>} revisions of the runs
   * @param {{points: number, axis: string, span: number[] | null, log: boolean}} options
   * @returns {Promise<{changed: boolean, wait: number}>} `wait` is when to ask again for a live run's new points
   */
  async update(groups, names, revisions, options) {
    const shape = JSON.stringify([options, groups.map((group) => group.runs), names]);
    const reshaped = shape !== this.#shape;
    const stale = groups
      .flatMap(({ runs }) =>
        names.map((name) => ({ runs, name, now: String(runs.map((id) => revisions[id])) })),
      )
      .filter(({ runs, name, now }) => reshaped || this.#cache.get(`${runs}/${name}`)?.revisions !== now);
    const began = performance.now();
    if (!stale.length || (!reshaped && began < this.#due)) {
      return { changed: false, wait: stale.length ? this.#due - began : 0 };
    }
    const items = stale.map(({ runs, name }) => ({ runs, name }));
    const curves = await postItems("groups", items, options);
    if (reshaped) this.#cache.clear();
    for (const [index, { runs, name, now }] of stale.entries()) {
      this.#cache.set(`${runs}/${name}`, { curve: curves[index], revisions: now });
    }
    this.#shape = shape;
    this.#due = began + Math.min(10_000, PAUSE_FOR_EACH_MS * (performance.now() - began));
    return { changed: true, wait: 0 };
  }
}
