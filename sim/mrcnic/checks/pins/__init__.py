"""The check from the pins alone. It is written from the specifications, and knows neither RTL nor model.

`monitor` judges a stream of `events`. Only `adapter` knows this project's registers and rings.
"""
