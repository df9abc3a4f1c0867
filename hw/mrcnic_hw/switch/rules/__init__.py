"""The match stage: extractors and ternary rules in front of an input."""
