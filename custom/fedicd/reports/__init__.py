"""The files that people read: a job's report, a model's card and a coder's suggestions."""
