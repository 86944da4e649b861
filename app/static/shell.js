/** Runs once, while Streamlit is still starting. */

import { navigate, resolve } from "./base/address.js";
import { watchConnection } from "./base/connection.js";

watchConnection();

document.addEventListener("click", (event) => {
  const link = /** @type {Element} */ (event.target).closest?.("a.gw-link");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(resolve(link.getAttribute("href") ?? ""));
});

// A control that names a parameter edits the address, from which the page then reads it.
document.addEventListener("change", (event) => {
  const { dataset, value } = /** @type {HTMLInputElement} */ (event.target);
  if (!dataset?.parameter) return;
  const cleared = (dataset.clears?.split(" ") ?? []).map((name) => [name, ""]);
  navigate(resolve(`?${new URLSearchParams([...cleared, [dataset.parameter, value]])}`));
});
