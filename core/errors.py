"""The errors that users see. Each message is one line that names the cause and the fix."""


class SteelyardError(Exception):
    """A failure with a known cause. The command line prints it and exits with `exit_code`."""

    exit_code = 1


class InputError(SteelyardError, ValueError):
    """The user's data, arguments or credentials cannot be used as given."""

    exit_code = 2


class ModelUnavailableError(SteelyardError):
    """A local model could not be downloaded or loaded."""
