/** One chart's points: an overview of each series, finer detail for the zoom, and live additions. */

import { postItems } from "../base/server.js";

/**
 * Parallel columns of real points. In a reduced series, a point also stands for the `counts` finite
 * values since the point before it, whose mean is in `means`. `other` is the x series at these steps.
 * @typedef {Record<string, Float64Array>} Columns
 */

/**
 * @typedef {object} CachedSeries
 * @property {Columns} columns
 * @property {number} revision of the run when these were read
 * @property {any} cursor lets the server send only what came after
 * @property {number} total points in the whole series
 * @property {boolean} reduced
 * @property {{columns: Columns, steps: number[], stale?: boolean}} [detail]
 * @property {Columns} [superseded]
 */

/**
 * @param {...Columns} parts
 * @returns {Columns}
 */
function join(...parts) {
  const length = parts.reduce((sum, part) => sum + part.steps.length, 0);
  const joined = Object.keys(parts[0]).map((name) => {
    const column = new Float64Array(length);
    let offset = 0;
    for (const part of parts) {
      column.set(part[name], offset);
      offset += part.steps.length;
    }
    return [name, column];
  });
  return Object.fromEntries(joined);
}

/**
 * @param {Columns} columns
 * @param {number} from
 * @param {number} [to]
 */
function slice(columns, from, to) {
  return Object.fromEntries(Object.entries(columns).map(([name, all]) => [name, all.subarray(from, to)]));
}

/**
 * The index of the first item that is not below `value`.
 * @param {ArrayLike<number>} sorted
 * @param {number} value
 */
export function lowerBound(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The detail, set into the overview: the curve goes on past the zoom, and smoothing keeps its history.
 * @param {CachedSeries} held
 */
export function finest({ columns, detail }) {
  if (!detail) return columns;
  const before = slice(columns, 0, lowerBound(columns.steps, detail.steps[0]));
  return join(before, detail.columns, slice(columns, lowerBound(columns.steps, detail.steps[1] + 1)));
}

export class Points {
  /** @type {Map<string, CachedSeries>} */
  #cache = new Map();
  #shape = "";

  /**
   * @param {string} run
   * @param {string} name
   */
  get(run, name) {
    return this.#cache.get(`${run}/${name}`);
  }

  /**
   * Fetches whatever is missing or out of date, and nothing else.
   * @param {object} need
   * @param {Record<string, number>} need.revisions of the runs to show
   * @param {string[]} need.names
   * @param {number} need.budget points for each series
   * @param {string | null} need.other the series on the x axis
   * @param {boolean} need.superseded
   * @param {(columns: Columns) => number[] | null} need.zoomedSteps
   * @returns {Promise<boolean>} whether anything changed
   */
  async update({ revisions, names, budget, other, superseded, zoomedSteps }) {
    const shape = JSON.stringify([budget, other]);
    if (shape !== this.#shape) this.#cache.clear();
    this.#shape = shape;
    const all = Object.keys(revisions).flatMap((run) => names.map((name) => ({ run, name })));
    const ask = (/** @type {object[]} */ items) => postItems("series", items, { points: budget, other });
    let changed = false;

    const stale = all.filter(({ run, name }) => this.get(run, name)?.revision !== revisions[run]);
    const cursors = stale.map((item) => {
      const held = this.get(item.run, item.name);
      // The x series may get its point at a step later than this series did, so its column is read anew.
      const extendable = held && !other && held.columns.steps.length < 1.5 * budget;
      return { ...item, cursor: extendable ? held.cursor : null };
    });
    for (const [index, answer] of (await ask(cursors)).entries()) {
      const { run, name } = stale[index];
      const held = this.get(run, name);
      if (held && answer.extends) {
        const added = answer.columns.steps.length > 0;
        if (added) held.columns = join(held.columns, answer.columns);
        if (added && held.detail) held.detail.stale ||= answer.columns.steps[0] <= held.detail.steps[1];
        Object.assign(held, { revision: revisions[run], cursor: answer.cursor, total: answer.total });
        changed ||= added;
      } else {
        this.#cache.set(`${run}/${name}`, { ...answer, revision: revisions[run] });
        changed = true;
      }
    }

    const extras = [];
    for (const item of all) {
      const held = /** @type {CachedSeries} */ (this.get(item.run, item.name));
      const steps = held.reduced ? zoomedSteps(held.columns) : null;
      if (!steps && held.detail) {
        held.detail = undefined;
        changed = true;
      }
      const current = held.detail && !held.detail.stale && String(steps) === String(held.detail.steps);
      if (steps && !current) extras.push({ ...item, steps });
      if (superseded && !held.superseded) extras.push({ ...item, superseded });
    }
    for (const [index, { columns }] of (await ask(extras)).entries()) {
      const { run, name, steps } = /** @type {any} */ (extras[index]);
      Object.assign(
        this.get(run, name) ?? {},
        steps ? { detail: { columns, steps } } : { superseded: columns },
      );
    }
    return changed || extras.length > 0;
  }
}
