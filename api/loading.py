"""Makes large imports quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """An import makes many lasting objects and little garbage. Searching them takes a tenth of its time."""
    if not gc.isenabled():
        yield
        return
    gc.collect(1)  # the caller's young garbage, which must not grow old with them
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # else the program has frozen objects of its own, which must stay so
            gc.freeze()
            gc.unfreeze()  # together, these put every object in the oldest generation without a search
        gc.enable()
