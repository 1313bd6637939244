"""Put a policy to work on files, folders and requests."""
