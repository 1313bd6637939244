"""A first look at a table. Its guesses are shown to the user as candidates, and never acted on."""
