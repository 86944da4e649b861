"""One run's layers by step."""

import time

import numpy as np
from starlette.responses import Response

from ....api.runs.run_view import RunView
from ....api.views.layer_map import Spans, gradient_gaps, layer_map, series_of_layer, with_absent_rows
from ....api.views.layer_rows import thin_rows
from ....api.views.names import short_names
from ...cached_reader import CachedReader, live_share
from .endpoint import Fields
from .packing import columns_response
from .series import MAX_NAMES, no_points

ROWS = 300
COLUMNS = 160
_LABEL_LENGTH = 30


def heatmap(reader: CachedReader, fields: Fields) -> Response:
    """The rows in the order in which the run logged them, thinned if there are too many.

    With `gaps`, parameters that have no gradient get a row too. `layer` names one whose rows must be there.
    """
    run = reader.run(fields.required("run", str))
    wanted, layer = frozenset(fields.items("names", str, MAX_NAMES)), fields.optional("layer", str) or ""
    with_gaps = bool(fields.optional("gaps", bool))
    rows, about, gaps = reader.cached(
        ("rows", run.id, wanted, layer, with_gaps),
        run.revision,
        lambda: _rows(reader, run, wanted, layer, with_gaps),
        live_share(run, 0.003),
    )
    began = time.thread_time()
    superseded, steps = bool(fields.optional("superseded", bool)), fields.steps()
    series = [
        run.series(name, superseded=superseded, max_points=4 * COLUMNS, steps=steps)
        if name in wanted
        else no_points(name)
        for name in rows
    ]
    found = layer_map(series, COLUMNS, gaps)
    pooled = any(len(np.unique(row.steps)) > 1.5 * (len(found.edges) - 1) for row in series)
    # The browser asks again less often, the more a map costs.
    return columns_response(
        [({"rows": rows, **about, "pooled": pooled, "cost": time.thread_time() - began}, vars(found))]
    )


def _rows(
    reader: CachedReader, run: RunView, wanted: frozenset[str], layer: str, with_gaps: bool
) -> tuple[list[str], dict[str, object], Spans]:
    meta = run.meta()
    gaps = gradient_gaps(run) if with_gaps else {}
    names = [name for name in meta if name in wanted]
    names = with_absent_rows(run, names, [name for name in gaps if name not in meta])
    focus = set(series_of_layer(names, layer))
    summaries = reader.database.summaries([run], names)[run.id] if len(names) > ROWS else {}
    rows = thin_rows(names, summaries, ROWS, focus)
    about = {
        "total": len(names),
        "labels": short_names([name.partition("/")[2] for name in rows], _LABEL_LENGTH),
        "focus": [index for index, name in enumerate(rows) if name in focus],
    }
    return rows, about, gaps
