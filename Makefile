PYTHON ?= python3
BIN := .venv/bin

.PHONY: typecheck

# mypy needs the folders in the shape in which they are installed.
TYPECHECK ?= build/typecheck
typecheck:
	@rm -rf $(TYPECHECK)/gradwatch && mkdir -p $(TYPECHECK)/gradwatch
	@ln -s "$(CURDIR)"/api/*.py $(foreach folder,analysis app cli db formats trackers,"$(CURDIR)/$(folder)") $(TYPECHECK)/gradwatch/
	cd $(TYPECHECK) && "$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" --strict -p gradwatch
