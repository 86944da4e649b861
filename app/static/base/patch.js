/** Brings shown HTML up to date in place. Nodes that stay keep their focus, scroll and open menus. */

/**
 * @param {Element} root
 * @param {string} html escaped by app/pages/common/markup.py
 */
export function patch(root, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  patchChildren(root, template.content);
}

/**
 * What an old and a new node share if they are the same thing.
 * @param {Node} node
 */
function identity(node) {
  if (!(node instanceof HTMLElement)) return node.nodeName;
  const key = node instanceof HTMLOptionElement ? node.value : (node.dataset.key ?? node.dataset.parameter);
  return `${node.nodeName} ${key ?? node.classList[0] ?? ""}`;
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function patchChildren(shown, wanted) {
  const spare = Map.groupBy([...shown.childNodes], identity);
  const pairs = [...wanted.childNodes].map((node) => ({ node, old: spare.get(identity(node))?.shift() }));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = shown.firstChild;
  for (const { node, old } of pairs) {
    if (old && old === next) next = old.nextSibling;
    else shown.insertBefore(old ?? node, next);
    if (old && !old.isEqualNode(node)) patchNode(old, node);
  }
}

/**
 * @param {any} shown
 * @param {any} wanted
 */
function patchNode(shown, wanted) {
  if (!(shown instanceof Element)) {
    shown.nodeValue = wanted.nodeValue;
    return;
  }
  const node = /** @type {any} */ (shown);
  const focused = shown === document.activeElement;
  const isMenu = shown instanceof HTMLSelectElement;
  // A change of its options would move an open menu under the pointer. The next update catches up.
  if (isMenu && isOpen(shown)) return;
  const chosen = (/** @type {Element} */ control) =>
    (isMenu ? control.querySelector("[selected]") : control)?.getAttribute("value");
  const [before, after] = [chosen(shown), chosen(wanted)];
  const held = node.value;
  for (const name of new Set([...shown.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // Whether a list is open is the user's choice.
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  patchChildren(shown, wanted);
  if (!shown.hasAttribute("data-parameter")) return;
  // The user may have typed or chosen more since this answer was asked for.
  const ahead =
    focused && (!isMenu || new URLSearchParams(location.search).get(node.dataset.parameter) === held);
  const value = ahead || before === after ? held : after;
  if (value != null && node.value !== value) node.value = value;
}

/** @param {HTMLSelectElement} menu */
function isOpen(menu) {
  return CSS.supports("selector(:open)") ? menu.matches(":open") : menu === document.activeElement;
}
