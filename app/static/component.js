// Streamlit loads this text as a blob, from which a relative import cannot be resolved.
const entry = /** @type {HTMLLinkElement} */ (document.getElementById("gw-mount"));

export default (await import(entry.href)).default;
