"""The edges of a scheduled fabric."""

from .edge import Edge
from .settings import EdgeSettings
