"""`python -m mrcnic.compiled` compiles the model, unless that is done, and prints the library's path."""

import sys
from argparse import ArgumentParser

from mrcnic.compiled.policy import FINDER
from mrcnic.errors import InputError

parser = ArgumentParser(
    prog="python -m mrcnic.compiled", description="Compile the model, unless that is done."
)
parser.add_argument("--check", action="store_true", help="only check that mypyc can translate it to C")
checks = parser.parse_args().check
sys.meta_path.remove(FINDER)
try:
    from mrcnic.compiled import build

    if checks:
        build.check()
    else:
        print(build.library(lambda message: print(message, file=sys.stderr)))
except InputError as error:
    print(f"Error: {error}", file=sys.stderr)
    sys.exit(error.exit_status)
