"""Streamlit's settings. They win over any config file or environment variable of the user's."""

from typing import Any

from streamlit.web.bootstrap import load_config_options

# Each as light and dark. They match static/styles/theme.css.
_COLOURS = {
    "primaryColor": ("#2f5fd0", "#5b8cf0"),
    "backgroundColor": ("#f6f7f9", "#0f1217"),
    "secondaryBackgroundColor": ("#ffffff", "#171b22"),
    "textColor": ("#1b2230", "#e4e8ee"),
    "borderColor": ("#dfe3e9", "#2a313c"),
    "sidebar.backgroundColor": ("#ffffff", "#171b22"),
}

_OPTIONS: dict[str, Any] = {
    "browser.gatherUsageStats": False,
    # The guard checks Host and Origin. Streamlit's own check would look up this machine's external address.
    "server.enableCORS": False,
    "server.enableXsrfProtection": False,
    "server.enableAgentApi": False,
    "server.enableStaticServing": False,
    "server.baseUrlPath": "",
    "server.headless": True,
    "server.fileWatcherType": "none",
    "global.developmentMode": False,
    "logger.level": "error",
    "logger.enableRich": False,
    "runner.postScriptGC": False,
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "theme.font": "sans-serif",
    "theme.baseFontSize": 15,
    "theme.baseRadius": "6px",
    "theme.showWidgetBorder": True,
    "theme.showSidebarBorder": True,
    **{f"theme.light.{key}": light for key, (light, _) in _COLOURS.items()},
    **{f"theme.dark.{key}": dark for key, (_, dark) in _COLOURS.items()},
}


def configure(host: str, port: int) -> None:
    """Apply them as `streamlit run` applies its flags. `App.run` would too, but cannot take a socket."""
    load_config_options({**_OPTIONS, "server.address": host, "server.port": port})
