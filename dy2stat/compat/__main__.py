"""`python -m dy2stat.compat script.py [args]` runs a Paddle script on dy2stat."""

import argparse
import runpy
import sys
from pathlib import Path

from dy2stat.compat import install


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dy2stat.compat", description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("args", nargs=argparse.REMAINDER, help="passed on to the script")
    options = parser.parse_args()
    if not options.script.is_file():
        sys.exit(f"dy2stat.compat: there is no file {options.script}")
    install()
    sys.argv = [str(options.script), *options.args]
    sys.path.insert(0, str(options.script.resolve().parent))
    runpy.run_path(str(options.script), run_name="__main__")


if __name__ == "__main__":
    main()
