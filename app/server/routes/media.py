"""Logged images and text."""

from starlette.responses import PlainTextResponse, Response

from ....core.errors import GradwatchError
from ...cached_reader import CachedReader
from .endpoint import Fields

# Never SVG or HTML, whatever a record claims: they could carry a script.
IMAGE_TYPES = {"png": "image/png", "jpeg": "image/jpeg", "gif": "image/gif"}


def sample(reader: CachedReader, fields: Fields) -> Response:
    """What a run last logged under a name at one step."""
    kind, step = fields.required("kind", str), fields.required("step", str)
    if kind not in ("image", "text") or not step.removeprefix("-").isdecimal() or len(step) > 18:
        raise GradwatchError("A sample needs kind=image or kind=text, and a whole number as its step.")
    run = reader.run(fields.required("run", str))
    records = run.records(kind, fields.required("name", str), steps=(int(step), int(step)), last=1)
    if not records:
        return PlainTextResponse("Nothing was logged there.", 404)
    if kind == "text":
        return PlainTextResponse(str(records[0].data["text"]).encode(errors="replace"))
    return Response(
        records[0].blob, media_type=IMAGE_TYPES.get(records[0].data["format"], "application/octet-stream")
    )
