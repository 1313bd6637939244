"""A first look at a table. Everything here is a guess, which is shown to the user and never acted on."""
