"""How much one file may ask for. Each limit is far above real use; `docs/imports.md` lists them."""

MAX_RECORD_BYTES = 256 * 2**20
MAX_TEXT_BYTES = 512 * 2**20
MAX_COLUMNS = 20_000
MAX_NESTING = 32
MAX_SETTINGS_BYTES = 2**20
MAX_SETTINGS_VALUES = 50_000
MAX_RUNS_IN_FILE = 10_000
