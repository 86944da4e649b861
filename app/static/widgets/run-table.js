/** Shows the run table that Python built, and reports which of its rows are ticked. */

import { patch } from "../base/patch.js";

export class RunTable {
  /** @type {Set<string>} */
  #ticked = new Set();
  #epoch = -1;

  /**
   * @param {HTMLElement} root
   * @param {(key: string, value: any) => void} send
   */
  constructor(root, send) {
    this.root = root;
    root.addEventListener("change", (event) => {
      const box = /** @type {HTMLInputElement} */ (event.target);
      for (const { value } of box.dataset.all === undefined ? [box] : this.#boxes()) {
        if (box.checked) this.#ticked.add(value);
        else this.#ticked.delete(value);
      }
      this.#tick();
      send("ticked", { epoch: this.#epoch, ids: [...this.#ticked] });
    });
  }

  /** @param {{html: string, epoch: number}} props `html` is escaped by app/pages/common/markup.py; a new epoch unticks all */
  update({ html, epoch }) {
    if (epoch !== this.#epoch) this.#ticked.clear();
    this.#epoch = epoch;
    patch(this.root, html);
    this.#tick();
  }

  #boxes() {
    return /** @type {HTMLInputElement[]} */ ([...this.root.querySelectorAll("tbody input[type=checkbox]")]);
  }

  #tick() {
    const boxes = this.#boxes();
    for (const box of boxes) box.checked = this.#ticked.has(box.value);
    const all = /** @type {HTMLInputElement | null} */ (this.root.querySelector("input[data-all]"));
    if (all) all.checked = boxes.length > 0 && boxes.every((box) => box.checked);
  }
}
