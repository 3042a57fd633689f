"""What the plan wants, and the controller that keeps it fresh."""
