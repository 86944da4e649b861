"""From files on disk to runs in the database."""
