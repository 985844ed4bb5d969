"""The benchmark's agent on Agno. It runs in the peer's own environment."""

import asyncio
import logging
import os
from pathlib import Path

from agno.agent import Agent
from agno.job_queue.config import QueueConfig
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.tools import tool


@tool(requires_confirmation=True)
async def record(tag: str, seconds: int) -> str:
    """Append a line to a file."""
    with Path(os.environ["EFFECTS"]).open("a") as effects:
        effects.write(tag + "\n")
    await asyncio.sleep(seconds)
    return "ok"


logging.disable(logging.INFO)  # Agno resets its logger to INFO on every run.
store = os.environ["STORE"]
if store == "sqlite":
    from agno.db.sqlite import SqliteDb

    db = SqliteDb(db_file="agno.db")
else:
    from agno.db.postgres import PostgresDb

    db = PostgresDb(db_url=store)

agent = Agent(
    id="bench",
    model=OpenAIChat(id="mock", base_url=os.environ["MOCK_URL"], api_key="mock"),
    db=db,
    tools=[record],
    add_history_to_context=True,
    num_history_runs=1000,  # The whole history, as the others send. The default is three runs.
    telemetry=False,
)
queue = QueueConfig(max_concurrency=256, durable=store != "sqlite")
app = AgentOS(agents=[agent], db=db, queue=queue, telemetry=False, tracing=False).get_app()
