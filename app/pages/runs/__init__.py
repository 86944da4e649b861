"""The Runs page: its table and its edits."""
