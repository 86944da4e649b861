"""Errors meant for users. Each message names the cause and the way out, on one line."""


class GradwatchError(Exception):
    """A mistake that the user can mend. The command line prints it and exits with status 2."""


class DatabaseError(GradwatchError):
    """The database is missing, foreign, corrupt, too new or read-only."""


class DatabaseNotFoundError(DatabaseError):
    """There is no file at the database's path."""


class DatabaseUnavailableError(DatabaseError):
    """The database cannot be reached or written just now: locked, full or down."""


class RunLookupError(GradwatchError, LookupError):
    """No run has that id or name, or several runs share the name."""


class SeriesNotFoundError(GradwatchError, KeyError):
    """The run has no series of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the whole message


class ResumeError(GradwatchError):
    """The run cannot be resumed, because another process is still writing it."""


class FormatError(GradwatchError):
    """A log file cannot be read: it is corrupt, ambiguous or of an unknown format."""


class LimitError(GradwatchError, ValueError):
    """A name, config, image or request is past one of the documented limits."""
