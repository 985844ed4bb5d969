"""Replies as the contract's Pydantic models, which is what `Client` and `AsyncClient` give."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, get_args

from pydantic_core import to_json

from axlr_contract import models


class TypedCodec:
    def encode(self, arguments: Mapping[str, Any]) -> bytes:
        return to_json(arguments)

    def read(self, model: str, fields: Any) -> Any:
        return getattr(models, model).model_validate(fields)

    def read_event(self, fields: Any) -> models.Event | None:
        kind = _event_types().get(fields["type"])
        return kind(fields) if kind else None


@cache
def _event_types() -> dict[str, Callable[[Any], models.Event]]:
    union = get_args(models.Event.__value__)[0]
    return {kind.model_fields["type"].default: kind.model_validate for kind in get_args(union)}
