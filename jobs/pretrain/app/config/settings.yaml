# Continues the encoder's masked-language training on all notes, coded or not. Each site keeps the
# result, and a later job uses it with `encoder: pretrained`.
format: 1
stage: pretrain
name: pretrained
dataset: default
encoder: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
tune: full
rounds: 15
local_epochs: 2
