"""The handlers: one function for each verb of the contract, shared by every transport."""
