"""Other HTTP protocols, translated onto the verbs. `transports/api.py` loads each on first use."""
