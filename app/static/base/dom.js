/** Builds elements. Strings only ever become text nodes, so users' text stays text. */

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * @param {string} selector a tag with optional classes, such as "span.gw-dot"
 * @param {Record<string, any>} [attributes] `on…` keys are listeners; false and null are left out
 * @param {...(Child | Child[])} children
 * @returns {any}
 */
export function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(key, value === true ? "" : value);
  }
  fill(node, ...children);
  return node;
}

/**
 * @param {Element} node
 * @param {...(Child | Child[])} children
 */
export function fill(node, ...children) {
  const kept = children.flat().filter((child) => child != null && child !== false);
  node.replaceChildren(...kept.map((child) => (child instanceof Node ? child : String(child))));
}

/**
 * Makes `wanted` the children of `parent`, moving as few as it can: a moved node loses focus and scroll.
 * @param {Element} parent
 * @param {Element[]} wanted
 */
export function arrange(parent, wanted) {
  const keep = new Set(wanted);
  for (const child of [...parent.children]) if (!keep.has(child)) child.remove();
  wanted.forEach((node, index) => {
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
  });
}

/**
 * @param {string} icon a name from icons.css
 * @param {string} label
 * @param {(event: MouseEvent) => void} onclick
 * @returns {HTMLButtonElement}
 */
export function iconButton(icon, label, onclick) {
  const attributes = { type: "button", title: label, "aria-label": label, onclick };
  return el("button.gw-icon-button", attributes, el(`i.gw-icon.gw-icon-${icon}`));
}

/**
 * Calls `action` once, when the pointer that is now pressed is let go.
 * @param {() => void} action
 */
export function onRelease(action) {
  const done = new AbortController();
  done.signal.addEventListener("abort", action);
  for (const type of ["pointerup", "pointercancel"])
    addEventListener(type, () => done.abort(), { signal: done.signal });
}

/** @param {string} colour any CSS colour */
export function dot(colour) {
  return el("i.gw-dot", { style: `background:${colour}` });
}

/**
 * Sets a select's options and value, and leaves it alone when they are unchanged, since it may be open.
 * @param {HTMLSelectElement} select
 * @param {[string, string][]} options value and label
 * @param {string} value
 */
export function setOptions(select, options, value) {
  const signature = JSON.stringify(options);
  if (select.dataset.options !== signature) {
    select.dataset.options = signature;
    fill(
      select,
      options.map(([key, label]) => el("option", { value: key }, label)),
    );
  }
  if (select.value !== value) select.value = value;
}

/**
 * Opens a panel under `anchor`. It closes on Escape or a click elsewhere.
 * @param {HTMLElement} anchor
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
export function popup(anchor, children) {
  const panel = el("div.gw-popup", { popover: "auto" }, children);
  panel.addEventListener("toggle", (/** @type {ToggleEvent} */ event) => {
    if (event.newState === "closed") panel.remove();
  });
  anchor.after(panel);
  panel.showPopover();
  const box = anchor.getBoundingClientRect();
  panel.style.left = `${Math.max(8, box.right - panel.offsetWidth)}px`;
  panel.style.top = `${Math.max(8, Math.min(box.bottom + 4, innerHeight - panel.offsetHeight - 8))}px`;
  return panel;
}
