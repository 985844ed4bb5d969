"""The index that belongs to a configuration's store."""

from pathlib import Path

from axlr.config import Config
from axlr.recall.index.base import Index


def index_for(config: Config) -> Index:
    if config.database_url:
        from axlr.recall.index.postgres import PostgresIndex

        return PostgresIndex(config.database_url)
    from axlr.recall.index.sqlite import SqliteIndex

    return SqliteIndex(Path(config.state_dir))
