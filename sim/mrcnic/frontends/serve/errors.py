"""The two ways in which a request goes wrong."""


class Refusal(Exception):
    """The client is answered with the errno `code`, and may go on. The server prints `reason`, if any."""

    def __init__(self, code: int, reason: str = "") -> None:
        self.code, self.reason = code, reason


class Malformed(Exception):
    """The connection is closed, and the server prints this message."""
