# Pretrains the encoder, and then trains a coding head on the result.
format: 1
stage: pipeline
name: coder
dataset: default
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
pretrain:
  tune: full
  rounds: 15
  local_epochs: 2
head: mention
labels:
  level: full
rounds: 15
local_epochs: 2
