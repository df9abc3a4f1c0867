"""The errors that end a command with a message."""


class InputError(Exception):
    """Bad input or a missing tool. The message names the file, line or key, and the remedy.

    The command line prints it without a traceback and exits with `exit_status`.
    """

    exit_status = 2


class BuildError(InputError):
    """A tool is missing or has failed."""


class DesignError(Exception):
    """A simulated design broke the rules of one of its buses. The run fails, with this message."""
