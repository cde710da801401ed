# For three or more hospitals that require differential privacy.
#
# It gives away exactly how many patients each split has, and a model and scores with noise added.
# Over all jobs, these tell nobody more about what one patient's notes hold than ε = 8 allows, even if
# the server and all other hospitals work together. ε does not hide that a patient is counted.
# A patient who is also treated elsewhere spends budget there too.
format: 1

# The fewest hospitals in a sum. One counts only if it has `min_support` training patients and,
# without differential privacy, a patient in each split.
min_sites: 3
# This site refuses when it holds more than this share of the training or held-out patients.
max_share: 0.9
# No score is released for a split that has fewer patients over all hospitals.
# Above 1, notes that name no patient are refused, unless declared to be one for each person.
min_support: 5
# Without differential privacy, two jobs have the same patients or differ by at least this many, in
# each split. The site holds other patients back to make it so.
min_difference: 20
# Whether a job may run without one of the pinned peers.
allow_absent_sites: true

# Which jobs wait for `fedicd site approve`: `every_job`, `none`, or `changed_jobs`. That is all but
# the shipped jobs with harmless settings, and jobs with differential privacy under a `dp.epsilon`.
approval: changed_jobs

stages: [pretrain, head, evaluate]
# How a job may train the encoder.
tune: [lora, full]

# Hugging Face models that a job may name. Encoders imported at this site are allowed too.
encoders:
  - sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  - google-bert/bert-base-multilingual-cased
  - distilbert/distilbert-base-multilingual-cased
  - FacebookAI/xlm-roberta-base

dp:
  # Whether a job without differential privacy is refused.
  required: true
  # The most that a patient may spend here over all jobs, ever. `null` is no limit.
  epsilon: 8
  # A job that asks for a larger ε gets the noise of this one. `null` leaves it to the job.
  job_epsilon: null
  delta: 1.0e-6
  # `patient` refuses notes that name none. `note` protects each of those on its own, if the
  # dataset is bound with `--one-note-per-patient`.
  unit: patient
