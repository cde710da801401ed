# Asks each site whether it would accept and could run icd-head, and trains nothing.
# For any other job: `fedicd job new JOB --set stage=preflight`.
format: 1
stage: preflight
name: preflight
dataset: default
