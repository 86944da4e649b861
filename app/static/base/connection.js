/** Says in the dashboard's own words when its server is gone. The style sheet hides Streamlit's dialog. */

import { el } from "./dom.js";
import { url } from "./server.js";

const CHECK_MS = 1500;

/** @returns {Promise<string>} empty if the server answers as it should */
async function connectionProblem() {
  try {
    const response = await fetch(url("api/quantiles"), { method: "POST", body: "{}" });
    if (response.ok) return "";
    if (response.status < 500) return (await response.text()).slice(0, 300);
  } catch {
    // No answer means the same as a proxy's error.
  }
  return "The dashboard's server does not answer. Start it again with gradwatch ui, and this page goes on.";
}

export function watchConnection() {
  const banner = el("p.gw-offline", { role: "alert", hidden: true });
  setInterval(async () => {
    const state = document.querySelector(".stApp")?.getAttribute("data-test-connection-state");
    banner.textContent = state && state !== "CONNECTED" && !document.hidden ? await connectionProblem() : "";
    banner.hidden = !banner.textContent;
    if (!banner.isConnected) document.body.append(banner);
  }, CHECK_MS);
}
