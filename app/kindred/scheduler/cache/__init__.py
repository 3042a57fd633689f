"""The cluster as the scheduler sees it: what is watched, and what is assumed."""
