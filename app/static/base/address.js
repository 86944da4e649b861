/** Moves between pages without loading the app again. */

/**
 * Streamlit follows the browser's history, so a pushed entry opens its page with its query.
 * @param {string} href
 */
export function navigate(href) {
  const target = new URL(href, document.baseURI);
  const samePage = target.pathname === location.pathname;
  history.pushState({}, "", target);
  dispatchEvent(new PopStateEvent("popstate"));
  if (!samePage) document.querySelector("[data-testid=stMain]")?.scrollTo(0, 0);
}

/**
 * A link that holds only a query changes those parameters and keeps the rest. An empty value removes one.
 * @param {string} href
 */
export function resolve(href) {
  if (!href.startsWith("?")) return href;
  const parameters = new URLSearchParams(location.search);
  for (const [key, value] of new URLSearchParams(href)) {
    if (value) parameters.set(key, value);
    else parameters.delete(key);
  }
  return `${location.pathname}?${query(parameters)}`;
}

/**
 * Leaves the separators readable, since people pass these addresses around.
 * @param {URLSearchParams} parameters
 */
export function query(parameters) {
  return parameters.toString().replace(/%2C|%2F|%3A/g, decodeURIComponent);
}
