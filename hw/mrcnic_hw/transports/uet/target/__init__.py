"""The contexts that peers open, and the writes that come through them."""
