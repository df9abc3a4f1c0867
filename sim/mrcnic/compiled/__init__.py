"""The golden model, compiled by mypyc into the cache. docs/design/compiled-model.md describes it."""
