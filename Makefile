PYTHON ?= python3
VENV := $(CURDIR)/.venv
PARTS := analysis api app cli core db formats trackers
BIN := .venv/bin
export PATH := $(PATH):$(VENV)/tools/bin

.PHONY: demo test quick pytest lint typecheck format bench bytecode

demo: .venv/demo-installed
	$(BIN)/python run_dashboard.py --demo

test: bytecode lint
	npm test --silent
	@$(MAKE) --no-print-directory -j2 typecheck pytest

# The loop for everyday work. tests/conftest.py lists what it leaves out.
quick:
	@$(MAKE) --no-print-directory test PYTEST_FLAGS=--quick

# Three workers fill two cores, since many tests wait. Each gets one thread, or the frameworks' pools would fight.
pytest: .venv/test-installed
	OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS=1 $(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npm run --silent lint

format: .venv/test-installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# mypy needs the folders in the shape in which they are installed.
TYPECHECK ?= build/typecheck
typecheck: .venv/test-installed
	@rm -rf $(TYPECHECK)/gradwatch && mkdir -p $(TYPECHECK)/gradwatch
	@ln -s "$(CURDIR)"/public/*.py $(foreach folder,$(PARTS),"$(CURDIR)/$(folder)") $(TYPECHECK)/gradwatch/
	cd $(TYPECHECK) && "$(VENV)/bin/mypy" --config-file "$(CURDIR)/pyproject.toml" --strict -p gradwatch

bench: bytecode
	$(BIN)/python -m benchmarks.speed

# As pip does for a wheel. Where Python may write no bytecode, each process would otherwise compile the source.
bytecode: .venv/test-installed
	@$(BIN)/python -m compileall -q public $(PARTS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { echo "gradwatch needs Python 3.11 or later: make PYTHON=python3.11 ..." >&2; exit 2; }
	@$(PYTHON) -m venv .venv >/dev/null || { echo "Install Python's venv module (as in: sudo apt-get install python3-venv)." >&2; exit 2; }

.venv/demo-installed: pyproject.toml setup.py requirements.txt | $(BIN)/pip
	$(BIN)/pip install -r requirements.txt
	@touch $@

.venv/test-installed: pyproject.toml setup.py requirements-dev.txt package.json tests/install_programs.sh | $(BIN)/pip
	@# The system's packages arrive while pip works. The second call does what needs pip's, and reports any failure.
	sh tests/install_programs.sh "$(VENV)" >/dev/null 2>&1 & $(BIN)/pip install -q --no-compile -r requirements-dev.txt; done=$$?; wait; exit $$done
	@# pip would compile on one core, and the packages' own tests too. A few files are for a later Python, and fail.
	$(BIN)/python -m compileall -qq -j0 -x 'site-packages/(.*/tests|transformers/models(?!/auto))/' .venv/lib || true
	sh tests/install_programs.sh "$(VENV)"
	npm install --silent --no-audit --no-fund
	@touch $@
