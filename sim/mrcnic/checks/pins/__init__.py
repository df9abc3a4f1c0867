"""The check from the pins alone. It is written from the specifications, and knows neither RTL nor model.

`monitor` judges a stream of `events`. Only `adapter` and `rings` know this project's registers and rings.
"""
