"""State that the leader hands on to its standby and its successor."""
