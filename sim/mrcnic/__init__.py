"""Scenarios, simulation back ends and the command line."""

import sys

from mrcnic.compiled.policy import FINDER

sys.meta_path.insert(0, FINDER)
