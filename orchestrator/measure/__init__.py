"""What happens within a lease, and what its rounds amount to."""
