#!/bin/sh
# Installs the programs that the tests need and pip does not bring: browsers, PostgreSQL, PgBouncer and Node.js.
# Root gets the system's packages. Anyone else gets copies inside the virtual environment, $1.
set -eu
venv=$1

has() { command -v "$1" >/dev/null 2>&1; }
has_chromium() { [ -n "${GRADWATCH_CHROMIUM:-}" ] || has chromium || has chromium-browser || has google-chrome; }
has_postgres() { has initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1; }
has_pgbouncer() { has pgbouncer || [ -x /usr/sbin/pgbouncer ]; }
stop() { echo "make test: $1" >&2; exit 2; }

if [ "$(id -u)" = 0 ] && has apt-get; then
    missing=
    has_chromium || missing="$missing chromium"
    has_postgres || missing="$missing postgresql"
    has_pgbouncer || missing="$missing pgbouncer"
    # Only Debian has these. Elsewhere the tests use the whole Chromium, and the one that needs Firefox may skip.
    if grep -qx ID=debian /etc/os-release; then
        has chromium-headless-shell || missing="$missing chromium-headless-shell"
        has firefox-esr || has firefox || missing="$missing firefox-esr"
    fi
    has openssl || missing="$missing openssl"
    has npm || missing="$missing npm"
    has cc || missing="$missing gcc"
    if [ -n "$missing" ]; then
        apt-get update -qq
        # shellcheck disable=SC2086
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
    fi
fi

missing=
has_postgres || missing="$missing postgresql"
has npm || missing="$missing nodejs"
if [ -n "$missing" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        stop "install$missing with your package manager (or micromamba, which then fetches them)."
    # shellcheck disable=SC2086
    "$conda" create -y -q -p "$venv/tools" -c conda-forge postgresql nodejs
fi

if ! has_chromium; then
    "$venv/bin/playwright" install chromium >/dev/null 2>&1 ||
        stop "install Chromium (as in: sudo apt-get install chromium), or name it in GRADWATCH_CHROMIUM."
    path=$("$venv/bin/python" -c 'from playwright.sync_api import sync_playwright as start
with start() as playwright: print(playwright.chromium.executable_path)')
    mkdir -p "$venv/tools/bin"
    ln -sf "$path" "$venv/tools/bin/chromium"
fi
has cc || stop "install a C compiler (as in: sudo apt-get install gcc)."
