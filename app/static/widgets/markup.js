/** HTML that Python built, and that changes while the user is at it. */

import { patch } from "../base/patch.js";

export class Markup {
  html = "";

  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
    // A menu that was open at the last update was left as it was.
    root.addEventListener("focusout", (event) => {
      if (event.target instanceof HTMLSelectElement) setTimeout(() => patch(root, this.html));
    });
  }

  /** @param {{html: string}} props */
  update({ html }) {
    this.html = html;
    patch(this.root, html);
  }
}
