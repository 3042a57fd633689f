"""What a user could change to keep more calls local. All of it is pure, and only advises."""
