"""What the responders that take packets in any order share: the window, its pool, and when to SACK."""

from .blocks import Blocks
from .window import Window
