"""The inspector's worker. It writes one byte when it is ready, and then answers each job with `[result, fault]`.

A message is MessagePack after four bytes of length. A job that goes past its CPU time ends the process.
"""

import sys
from collections.abc import Callable

from msgspec import msgpack

from axlr.inspection import files, schemas
from axlr.system import limits

_MEMORY_BYTES = 2 * 2**30
_JOBS: dict[str, tuple[Callable[..., object], float]] = {
    "file": (files.tokens, 5),
    "schema": (schemas.check_schema, 1),
    "value": (schemas.check_value, 2),
}
"""Each with its seconds of CPU time."""


def _answer(name: str, *arguments: object) -> tuple[object, str | None]:
    job, seconds = _JOBS[name]
    limits.end_after_cpu(seconds)
    try:
        return job(*arguments), None
    except ValueError as error:
        return None, str(error)
    finally:
        limits.end_after_cpu(0)


def main() -> None:
    limits.limit_memory(_MEMORY_BYTES)
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    sink.write(b"\0")
    sink.flush()
    while length := source.read(4):
        reply = msgpack.encode(_answer(*msgpack.decode(source.read(int.from_bytes(length)))))
        sink.write(len(reply).to_bytes(4) + reply)
        sink.flush()


if __name__ == "__main__":
    main()
