"""The read API: all that the pages, the commands and a notebook can ask of stored runs."""
