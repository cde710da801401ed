# Trains a coding head. `fedicd job new icd-head --set KEY=VALUE` writes a checked variant.
format: 1
stage: head
name: coder
dataset: default
# The default head gains nothing by one. A `head` or `tune` that needs one gets the default encoder.
encoder: none
head: mention
labels:
  level: full
rounds: 15
local_epochs: 2
