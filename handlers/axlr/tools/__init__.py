"""The tools that a call can run, and the gate in front of them."""
