"""What a client raises. Each message is one line."""

from axlr.core.errors import ApiError


class ClientError(Exception):
    """The base of the others. By itself: the settings or certificates are wrong, and trying again will not help."""


class UnreachableError(ClientError, ConnectionError):
    """No answer came. If the request may have arrived, repeat it with `idempotency_key` to learn how it went."""

    def __init__(self, message: str, idempotency_key: str | None = None) -> None:
        super().__init__(message)
        self.idempotency_key = idempotency_key


class RefusedError(ClientError, ApiError):
    """The server answered with one of the contract's errors."""

    def __init__(self, code: str, message: str, status: int, request_id: str) -> None:
        super().__init__(code, message)
        self.args = (code, message, status, request_id)
        self.request_id = request_id
        self._status = status

    @property
    def status(self) -> int:
        """As it was sent: a newer server may have codes that this client does not know."""
        return self._status

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"
