"""`kindred agent`: one node's traffic, from connection tracking. It loads none of the planner."""
