# The protocol of Lebeña et al.: two hospitals, alone, federated and pooled, with and without
# further pretraining. Their encoders were multilingual BERT and BETO:
#   --grid encoder=google-bert/bert-base-multilingual-cased,dccuchile/bert-base-spanish-wwm-cased
# Pretraining also reads the uncoded notes in each site's file, and wants a GPU.
format: 1
job: pipeline
metric: weighted_f1
settings:
  encoder: google-bert/bert-base-multilingual-cased
  head: linear
  clean: true
  max_tokens: 510
  chunk_tokens: 512
  rounds: 15
  local_epochs: 2
  labels.at_every_site: true
  pretrain.rounds: 15
  pretrain.local_epochs: 2
  pretrain.max_tokens: 510
  pretrain.chunk_tokens: 512
grid:
  pretraining: [false, true]
  labels.level: [category, full]
  labels.min_share: [0, 0.01]
