"""Every Python that a test starts imports this, since conftest.py puts its folder on `PYTHONPATH`.

A quarter of a short process goes on the collector's walks over the modules, as they load and at exit.
"""

import atexit
import gc

gc.set_threshold(*gc.get_threshold()[:2], 1000)  # young garbage is collected as ever
atexit.register(gc.freeze)
