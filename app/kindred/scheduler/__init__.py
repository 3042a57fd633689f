"""The running scheduler extender: its cache, its verbs and its controllers."""
