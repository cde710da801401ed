# Scores a model on the sites' test patients. As it stands, that is the newest model named `coder`
# that they kept. `fedicd job new evaluate --set model=FOLDER` puts a bundle into the job instead.
format: 1
stage: evaluate
name: evaluation
dataset: default
model: coder
