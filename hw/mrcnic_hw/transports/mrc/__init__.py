"""OCP MRC 1.0."""
