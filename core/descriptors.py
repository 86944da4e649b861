"""Keeps gradwatch's files and sockets off the descriptors of the standard streams."""

import os
from contextlib import suppress


def reserve_standard_streams() -> None:
    """Call this before opening anything that stays open.

    A daemon closes descriptors 0 to 2. The next file would get one of them, and with it all that any
    library prints.
    """
    with suppress(OSError):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(descriptor)
