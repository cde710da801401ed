# Trains a coding head, and scores it beside the head that each site would train alone.
# It has a name of its own, so that `evaluate` does not take the experiment for the sites' coder.
format: 1
stage: head
name: coder-comparison
dataset: default
# The default head gains nothing by one. A `head` or `tune` that needs one gets the default encoder.
encoder: none
head: mention
labels:
  level: full
rounds: 15
local_epochs: 2
compare_alone: true
