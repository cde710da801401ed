# The protocol of Cieślak and Czyżewski: single-label classification of one corpus, divided among
# sites by label-wise Dirichlet shares, with FedAvg and FedProx against pooled training.
# Give --data PATH and --set labels.classes=NAME,NAME. Every site holds its own copy of the encoder
# and of Adam's moments, which for XLM-R is about 5 GB a site.
format: 1
job: icd-head
arms: [federated, pooled]
metric: macro_f1
seeds: 3
settings:
  encoder: FacebookAI/xlm-roberta-base
  head: linear
  tune: full
  max_tokens: 96
  batch_size: 16
  encoder_learning_rate: 2.0e-5
  rounds: 30
  local_epochs: 1
  select_by: macro_f1
  baseline.rounds: 3
grid:
  partition:
    - dirichlet:5:0.3
    - dirichlet:5:1
    - dirichlet:10:0.3
    - dirichlet:10:1
    - dirichlet:20:0.3
    - dirichlet:20:1
  fedprox_mu: [0, 0.01]
