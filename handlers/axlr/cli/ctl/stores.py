"""What the commands share that work on a server's store itself, and not through its API."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from axlr.config.dev_home import dev_home
from axlr.system.terminal import is_terminal

if TYPE_CHECKING:
    from axlr.config import Config

STANDARD_STREAM = Path("-")
FILE = click.Path(dir_okay=False, allow_dash=True, readable=False, path_type=Path)

config_option = click.option(
    "--config",
    "config_file",
    envvar="AXLR_CONFIG",
    metavar="FILE",
    help="The server's configuration (default: $AXLR_CONFIG, or that of `axlr-serve --dev`).",
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")


@contextmanager
def configured(config_file: str | None) -> Iterator["Config"]:
    """A failure of the store within the block ends the command with one line."""
    from axlr.cli.dev_config import load_dev_config
    from axlr.config import load_config

    if config_file is not None:
        config = load_config(config_file)
    elif dev_home().config_file.exists():
        config = load_dev_config(dev_home(), None, follow_keys=False)
    else:
        raise click.ClickException("there is no `axlr-serve --dev` set-up here; give --config")
    with storage_failures(config):
        yield config


@contextmanager
def storage_failures(config: "Config | None" = None) -> Iterator[None]:
    from axlr.store.database import StorageError

    try:
        yield
    except StorageError as error:
        raise click.ClickException(config.redact(str(error)) if config else str(error)) from None


@contextmanager
def input_file(path: Path) -> Iterator[tuple[BinaryIO, str]]:
    """The file, and its name for messages."""
    if path == STANDARD_STREAM:
        yield sys.stdin.buffer, "the input"
    else:
        with path.open("rb") as file:
            yield file, str(path)


@contextmanager
def output_file(path: Path, config: "Config", *, overwrite: bool) -> Iterator[BinaryIO]:
    """Owner-only, and under its name only once it is whole and on the disk."""
    from axlr.config.files import staged
    from axlr.store.transfer.connections import store_file

    if path == STANDARD_STREAM:
        if is_terminal(sys.stdout):
            raise click.ClickException("the output is a terminal; name a file, or redirect it")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    place, store = path.resolve(), store_file(config).resolve()
    if not place.parent.is_dir():
        raise click.ClickException(f"there is no folder {place.parent}")
    if place.parent == store.parent and place.name.startswith(store.name):
        raise click.ClickException(f"{path} would be taken for a file of the store itself")
    if place.exists() and not place.is_file():
        raise click.ClickException(f"{path} is not a regular file; give - to write to the standard output")
    if place.exists() and not overwrite:
        raise click.ClickException(f"{path} exists; --overwrite replaces it")
    with staged(place, overwrite=overwrite) as file:
        yield file


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
