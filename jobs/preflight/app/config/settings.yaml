# Asks each site whether it would accept and could run icd-head, and trains nothing.
# For any other job: `fedicd job new JOB --set preflight=true`.
format: 1
stage: head
preflight: true
name: preflight
dataset: default
encoder: none
