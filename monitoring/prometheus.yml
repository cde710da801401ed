# `fedicd monitor` runs this file with its own targets. For another Prometheus, copy the rule file
# and the job that applies: the coordinator scrapes the server, and a hospital its own site.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

# The alerts and the dashboards go by these job names.
scrape_configs:
  - job_name: fedicd-server
    static_configs:
      - targets: ["127.0.0.1:9850"]
  - job_name: fedicd-site
    static_configs:
      - targets: ["127.0.0.1:9851"]
