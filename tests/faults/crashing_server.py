"""`axlr-serve`, killed at a commit that a test picks.

    python crashing_server.py ORDER_FILE --config=...

Once the test writes "before 3" or "after 3" to the file, the process kills itself at the third commit from then.
"""

import os
import signal
import sys
from pathlib import Path

from axlr.cli.serve import main
from axlr.store.database import Database


def crashing(transact, order_file):
    commits = 0

    def crash_if_ordered(moment):
        if commits and order_file.read_text() == f"{moment} {commits}":
            order_file.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    async def transact_or_crash(*arguments):
        nonlocal commits
        commits = commits + 1 if order_file.exists() else 0
        crash_if_ordered("before")
        result = await transact(*arguments)
        crash_if_ordered("after")
        return result

    return transact_or_crash


def wrap_commits(order_file):
    construct = Database.__init__

    def construct_crashing(database, *arguments, **options):
        construct(database, *arguments, **options)
        database._transact = crashing(database._transact, order_file)

    Database.__init__ = construct_crashing


if __name__ == "__main__":
    wrap_commits(Path(sys.argv.pop(1)))
    sys.exit(main())
