"""A refusal, as every transport reports it."""

from axlr_contract.errors import STATUS


class ApiError(Exception):
    """The message names the field and the cause, and never holds a secret."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    @property
    def status(self) -> int:
        return STATUS[self.code]
