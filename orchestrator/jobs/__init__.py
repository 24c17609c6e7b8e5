"""A job, from the request to the stored runs."""
