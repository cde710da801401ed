# Trains a coding head with differential privacy for each patient. It learns best with a public
# list of the codes in use and their titles:
#   fedicd job new icd-head-dp --set labels.list=FILE --set labels.descriptions=FILE
format: 1
stage: head
name: coder
dataset: default
encoder: none
head: mention
labels:
  level: full
dp:
  epsilon: 4
rounds: 10
local_epochs: 2
batch_size: 32
learning_rate: 0.1
