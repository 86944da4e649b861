"""`gradwatch ui`."""

import os
from argparse import ArgumentParser, Namespace

HELP = "open the dashboard"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, metavar="N", help="default: 8501, or the next free one")
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on; any but loopback requires a token"
    )
    parser.add_argument("--logdir", metavar="DIR", help="import and follow the event files and logs in DIR")
    parser.add_argument("--read-only", action="store_true", help="let visitors change nothing")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser")
    parser.add_argument(
        "--token",
        nargs="?",
        const="",
        help="require this token, or with no value a generated one (default: $GRADWATCH_TOKEN)",
    )
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="accept requests through the proxy of this name; may be repeated",
    )


def run(args: Namespace) -> int:
    from ..app.server.serving import serve

    serve(
        args.db,
        host=args.host,
        port=args.port,
        logdir=args.logdir,
        read_only=args.read_only,
        open_browser=not args.no_browser,
        token=args.token or os.environ.get("GRADWATCH_TOKEN") or args.token,
        allow_hosts=args.allow_host,
    )
    return 0
