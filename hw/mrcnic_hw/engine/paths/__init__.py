"""Path choice (MRC 9)."""
