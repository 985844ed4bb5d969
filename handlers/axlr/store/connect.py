"""The database that a configuration names."""

from importlib.util import find_spec
from pathlib import Path

from axlr.config import Config, ConfigError
from axlr.store.database import Database
from axlr.store.sqlite import Sqlite


def database_for(config: Config) -> Database:
    """It is not open yet, and nothing has been touched."""
    if not config.database_url:
        return Sqlite(Path(config.state_dir))
    if not (find_spec("psycopg") and find_spec("procrastinate")):
        raise ConfigError(["database_url: needs the postgres extra: pip install 'axlr-serve[postgres]'"])
    from axlr.store.postgres import Postgres

    return Postgres(config.database_url)
