"""The models that a site has kept, and the one that its coders get. None of it ever leaves."""
