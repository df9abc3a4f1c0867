"""An exported design, rearranged so that a cycle evaluates only the logic whose inputs have changed."""

from mrcnic.backends.rtl.activity.netlist import Unsupported
from mrcnic.backends.rtl.activity.program import scheduled_verilog
