"""Action values: the protocol, and a folder for each way to get them."""
