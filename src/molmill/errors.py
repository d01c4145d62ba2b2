"""The errors that users see as one message, without a traceback."""


class MolmillError(ValueError):
    """Something that the user can put right. The message names the place, the cause and the cure."""


class InterruptionError(Exception):
    """A signal asked the work to stop. Whatever can be resumed has been saved."""
