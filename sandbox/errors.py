"""The one error that the sandbox reports without a traceback."""


class SandboxError(Exception):
    """Its message says what went wrong and what to do."""
