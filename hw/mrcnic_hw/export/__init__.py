"""Components as Verilog modules with conventional port names."""

from mrcnic_hw.export.pins import Channel, Layout, Pin, Pinout
from mrcnic_hw.export.verilog import Export, export
