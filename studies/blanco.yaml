# The comparison of Blanco's thesis: its classifiers at each level, flat and with a hierarchy, on a
# stratified split. For its other experiments, add:
#   --grid encoder=VECTORS,...         word vectors from `fedicd encoder import --vectors`
#   --grid split.service=null,NAME     one service's model against the general one
#   --set split.test_from=YEAR         training on the earlier years
format: 1
job: icd-head
metric: weighted_f1
settings:
  split.method: stratified
  split.test: 0.2
  labels.min_share: 0.01
  class_weights: true
grid:
  head: [linear, mlp, bigru, attention]
  labels.level: [category, full]
  hierarchy: [none, hard, fuzzy]
