"""Opens the dashboard. It takes the flags of `gradwatch ui`; with `--demo` it first trains the examples."""

import sys

if __name__ == "__main__":
    try:
        from gradwatch.cli import main
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. Install gradwatch first: pip install -r requirements.txt")
    flags = [flag for flag in sys.argv[1:] if flag != "--demo"]
    sys.exit(main(["demo" if "--demo" in sys.argv else "ui", *flags]))
