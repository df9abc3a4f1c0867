"""Between descriptors and frames."""
