"""From a model's scores to a sheet that a coder can file, by the classification's own rules."""
