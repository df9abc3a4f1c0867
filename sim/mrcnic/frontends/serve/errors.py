"""The two ways in which a request goes wrong."""


class Refusal(Exception):
    """The client is answered with the errno `code`, and may go on."""

    def __init__(self, code: int) -> None:
        self.code = code


class Malformed(Exception):
    """The connection is closed, and the server prints this message."""
