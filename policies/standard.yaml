# The default, for three or more hospitals.
#
# To the server and whoever submits jobs, it gives away sums over all hospitals: the trained model,
# the label set, counts of phrases and codes that at least five patients have, and pooled scores.
# To the other hospitals it also gives pooled counts of codes that fewer patients have.
# If the server and all hospitals but one work together, they get the last one's update and counts.
# A job need not use differential privacy. Without it the model can memorise, and a job that staff
# approve can probe for single patients.
format: 1

# The fewest hospitals in a sum. One counts only if it has `min_support` training patients and,
# without differential privacy, a patient in each split.
min_sites: 3
# This site refuses when it holds more than this share of the training or held-out notes.
# A service or year of which it holds more gets no scores of its own.
max_share: 0.9
# No count or weight is released for a code or phrase that fewer patients have.
# A word that fedicd's own catalogue and language data lack is shared, and so learnt from, only if
# this many patients have it at each of two hospitals.
# Above 1, notes that name no patient are refused, unless declared to be one for each person.
min_support: 5
# Without differential privacy, two jobs have the same patients or differ by at least this many, in
# each split. The site holds other patients back to make it so.
min_difference: 20
# Whether a job may run without one of the pinned peers.
allow_absent_sites: false

# Which jobs wait for `fedicd site approve`: `every_job`, `none`, or `changed_jobs`. That is all but
# the shipped jobs with harmless settings, and jobs with differential privacy under a `dp.epsilon`.
approval: changed_jobs

stages: [pretrain, head, evaluate]
# How a job may train the encoder. Without differential privacy it trains only on shared words, and
# can still memorise how a note combines them.
tune: [lora, full]

# Hugging Face models that a job may name. Encoders imported at this site are allowed too.
encoders:
  - sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  - google-bert/bert-base-multilingual-cased
  - distilbert/distilbert-base-multilingual-cased
  - FacebookAI/xlm-roberta-base

dp:
  # Whether a job without differential privacy is refused.
  required: false
  # The most that a patient may spend here over all jobs, ever. `null` is no limit.
  epsilon: null
  # A job that asks for a larger ε gets the noise of this one. `null` leaves it to the job.
  job_epsilon: 16
  delta: 1.0e-6
  # `patient` refuses notes that name none. `note` protects each of those on its own, if the
  # dataset is bound with `--one-note-per-patient`.
  unit: patient
