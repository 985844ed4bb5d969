"""A refusal in the shape of the protocol that its path belongs to. It may come before any adapter is loaded."""

import msgspec

from axlr.core.errors import ApiError
from axlr.core.values import Json

OPENAI_PATH = "/openai/"
AG_UI_PATH = "/v1/ag-ui/"

_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class AdapterError(ApiError):
    """With a status and a code of the adapter's protocol. The message is short enough not to be cut."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(code, message[:240])
        self._status, self.param = status, param

    @property
    def status(self) -> int:
        return self._status


def openai_error(status: int, code: str, message: str, param: str | None = None) -> Json:
    kind = "server_error" if status >= 500 else _OPENAI_TYPES.get(status, "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def in_protocol(path: str, error: ApiError) -> tuple[int, bytes] | None:
    """The status and the body, or None on a path of our own contract."""
    status, code = error.status, error.code
    if path.startswith(AG_UI_PATH):
        body = {"type": "RUN_ERROR", "code": code, "message": error.message}
        return 404 if code == "invalid_agent" else status, msgspec.json.encode(body)
    if not path.startswith(OPENAI_PATH):
        return None
    message, param = error.message, error.param if isinstance(error, AdapterError) else None
    if code == "invalid_agent":
        status, code, param = 404, "model_not_found", "model"
        message = "model: it must be the id of an agent, such as default; GET /openai/v1/models lists them"
    elif status in (409, 422):  # OpenAI gives 400 for both, and its SDKs would retry a 409 in vain.
        status = 400
    return status, msgspec.json.encode(openai_error(status, code, message, param))
