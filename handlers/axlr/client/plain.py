"""The client of `axlrctl`. Its replies stay JSON, since importing the models takes longer than most commands do."""

import json
from collections.abc import Mapping
from typing import Any

import httpx2

from axlr.client.clients import Client
from axlr.client.link import Codec
from axlr.client.transport import StandardTransport
from axlr.client.wires import BlockingWire


class Fields(dict[str, Any]):
    """A JSON object that reads like its model, against which mypy checks the names. An absent field is None."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _readable(self.get(name.removesuffix("_")))  # the models spell `schema` as `schema_`


class PlainCodec:
    def encode(self, arguments: Mapping[str, Any]) -> bytes:
        return json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()

    def read(self, model: str, fields: Any) -> Any:
        return Fields(fields)

    def read_event(self, fields: Any) -> Any:
        return Fields(fields)


class StandardWire(BlockingWire):
    def _client(self, options: dict[str, Any]) -> httpx2.Client:
        return httpx2.Client(**options, transport=StandardTransport(options["verify"]))


class PlainClient(Client):
    _wire_type = StandardWire

    def _codec(self) -> Codec:
        return PlainCodec()


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [Fields(each) if isinstance(each, dict) else each for each in value]
    return Fields(value) if isinstance(value, dict) else value
