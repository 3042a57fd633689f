"""The agents' way in: the port, who may use it, and what becomes of their reports."""
