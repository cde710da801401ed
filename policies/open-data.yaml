# For public corpora only. Never use it on patients' notes.
#
# The model shows codes and phrases that a single patient has, to everyone who gets it. The server
# can get one site's update by running a job with and without that site, and one site may supply
# nearly all of a sum. Updates are still masked, and no note leaves a site.
format: 1

# The fewest hospitals in a sum. One counts only if it has `min_support` training patients and,
# without differential privacy, a patient in each split.
min_sites: 2
# This site refuses when it holds more than this share of the training or held-out notes.
# A service or year of which it holds more gets no scores of its own.
max_share: 1
# No count or weight is released for a code or phrase that fewer patients have.
# Above 1, notes that name no patient are refused, unless declared to be one for each person.
min_support: 1
# Without differential privacy, two jobs have the same patients or differ by at least this many, in
# each split. The site holds other patients back to make it so.
min_difference: 1
# Whether a job may run without one of the pinned peers.
allow_absent_sites: true

# Which jobs wait for `fedicd site approve`: `every_job`, `none`, or `changed_jobs`. That is all but
# the shipped jobs with harmless settings, and jobs with differential privacy under a `dp.epsilon`.
approval: none

stages: [pretrain, head, evaluate]
# How a job may train the encoder. With `min_support: 1` it reads every word: `full` pretraining
# changes the numbers kept for each word, which can show which words the notes contain.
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
  job_epsilon: null
  delta: 1.0e-6
  # `patient` refuses notes that name none. `note` protects each of those on its own.
  unit: note
