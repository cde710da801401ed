# Trains a coding head. `fedicd job new icd-head --set KEY=VALUE` writes a checked variant.
format: 1
stage: head
name: coder
dataset: default
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
head: mention
labels:
  level: full
rounds: 15
local_epochs: 2
