"""One file for each thing that can leave a site."""
