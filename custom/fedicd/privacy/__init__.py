"""Site policy, and the rules on what may leave a site."""
