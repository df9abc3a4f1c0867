"""What `--check` runs."""
