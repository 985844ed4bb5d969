"""What only PostgreSQL needs: procrastinate's queue, and a way for a statement to fail its transaction."""

from alembic import op

revision = "0002"
down_revision = "0001"

_OURS = """
CREATE FUNCTION raise_conflict() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE serialization_failure USING MESSAGE = 'another node wrote first';
END $$;

CREATE UNIQUE INDEX jobs_by_work ON procrastinate_jobs (queueing_lock);

CREATE TABLE worker_places (
    worker_id bigint PRIMARY KEY REFERENCES procrastinate_workers ON DELETE CASCADE,
    place text NOT NULL
);
"""


def upgrade() -> None:
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        from procrastinate.schema import SchemaManager

        for script in (SchemaManager.get_schema(), _OURS):
            connection.exec_driver_sql(script, execution_options={"no_parameters": True})
