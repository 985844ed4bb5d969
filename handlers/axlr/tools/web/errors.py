"""Why a page could not be read."""


class WebError(Exception):
    """`code` becomes the result's `error.code`. The model sees the message, so it holds no resolved address."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
