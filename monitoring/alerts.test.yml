# promtool test rules alerts.test.yml
# Time starts at 0. Each case lists every alert that fires, so it also shows which do not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a round stalls after three times the last one, and half an hour at least
    interval: 5m
    input_series:
      - {series: 'fedicd_job_state{run="quick",state="running"}', values: 1x90}
      - {series: 'fedicd_job_state{run="slow",state="running"}', values: 1x90}
      - {series: 'fedicd_job_state{run="first",state="running"}', values: 1x90}
      - {series: 'fedicd_job_state{run="moving",state="running"}', values: 1x90}
      - {series: 'fedicd_job_state{run="ended",state="running"}', values: 0x90}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="quick"}', values: 0x90}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="slow"}', values: 0x90}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="first"}', values: 0x90}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="moving"}', values: 0+300x90}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="ended"}', values: 0x90}
      - {series: 'fedicd_job_last_round_duration_seconds{run="quick"}', values: 5x90}
      - {series: 'fedicd_job_last_round_duration_seconds{run="slow"}', values: 3600x90}
      - {series: 'fedicd_job_last_round_duration_seconds{run="moving"}', values: 5x90}
      - {series: 'fedicd_job_last_round_duration_seconds{run="ended"}', values: 5x90}
      - {series: 'fedicd_job_round{run="quick"}', values: 2x90}
      - {series: 'fedicd_job_round{run="first"}', values: 1x90}
    promql_expr_test:
      - expr: &firing count by (alertname, run, site, rule) (ALERTS{alertstate="firing"})
        eval_time: 29m
      - expr: *firing
        eval_time: 35m
        exp_samples: [&quick {labels: '{alertname="FedicdRoundStalled",run="quick"}', value: 1}]
      - {expr: *firing, eval_time: 175m, exp_samples: [*quick]}
      - expr: *firing
        eval_time: 185m
        exp_samples:
          - *quick
          - &slow {labels: '{alertname="FedicdRoundStalled",run="slow"}', value: 1}
      - {expr: *firing, eval_time: 355m, exp_samples: [*quick, *slow]}
      - expr: *firing
        eval_time: 365m
        exp_samples:
          - *quick
          - *slow
          - {labels: '{alertname="FedicdRoundStalled",run="first"}', value: 1}

  - name: a site is missing until it is back
    interval: 1m
    input_series:
      - {series: 'fedicd_member_missing{run="r",site="a"}', values: 0 0 0 0 0}
      - {series: 'fedicd_member_missing{run="r",site="b"}', values: 0 1 1 1 0}
    alert_rule_test:
      - alertname: FedicdSiteMissing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, run: r, site: b}
            exp_annotations:
              summary: b is missing from r.
              description: Ask its staff to check the machine, the link and `fedicd start`.
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - {expr: *firing, eval_time: 4m}

  - name: a job that stopped alerts for a day, unless it is resumed
    interval: 1m
    input_series:
      # It had waited for more than a day.
      - {series: 'fedicd_job_state{run="waited",state="running"}', values: 1 0x1500}
      - {series: 'fedicd_job_state{run="waited",state="stopped"}', values: 0 1x1500}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="waited"}', values: -90000x1500}
      # It failed before the first scrape.
      - {series: 'fedicd_job_state{run="brief",state="failed"}', values: 1x1500}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="brief"}', values: 0x1500}
      - {series: 'fedicd_job_state{run="old",state="failed"}', values: 1x9}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="old"}', values: -90000x9}
      - {series: 'fedicd_job_state{run="resumed",state="stopped"}', values: 0 0 0 1 1 0}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="resumed"}', values: 0x9}
      - {series: 'fedicd_job_state{run="done",state="finished"}', values: 1x9}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="done"}', values: 0x9}
      - {series: 'fedicd_job_info{run="waited",name="coder",job_id="7c9e-66"}', values: 1x9}
      - {series: 'fedicd_job_info{run="brief",name="trial",job_id="16fd-27"}', values: 1x9}
    alert_rule_test:
      - alertname: FedicdJobStopped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, run: waited, state: stopped}
            exp_annotations:
              summary: coder (job 7c9e-66) has stopped.
              description: &again Read the reason in the job's log, remove the cause, and submit it again.
          - exp_labels: {severity: critical, run: brief, state: failed}
            exp_annotations:
              summary: trial (job 16fd-27) has failed.
              description: *again
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - {labels: '{alertname="FedicdJobStopped",run="waited"}', value: 1}
          - {labels: '{alertname="FedicdJobStopped",run="brief"}', value: 1}
      - {expr: *firing, eval_time: 1450m}

  - name: the server sees a first refusal and a later one, and ignores an old run's
    interval: 1m
    input_series:
      - {series: 'fedicd_member_refusals_total{run="r",site="a",rule="tune"}', values: _ _ 1x27 2x30}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="r"}', values: 0x60}
      - {series: 'fedicd_member_refusals_total{run="old",site="a",rule="tune"}', values: 1x60}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="old"}', values: -90000x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 2m
        exp_samples: &refused
          - {labels: '{alertname="FedicdJobRefused",run="r",site="a",rule="tune"}', value: 1}
      - {expr: *firing, eval_time: 25m}
      - {expr: *firing, eval_time: 31m, exp_samples: *refused}
      - {expr: *firing, eval_time: 55m}

  - name: a job that awaits approval shows at the server and at the site, until it is decided
    interval: 1m
    input_series:
      - {series: 'fedicd_member_awaiting_approval{run="r",site="a",request="0a1b"}', values: 1 1 stale}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="r"}', values: 0x4}
      - {series: 'fedicd_site_requests_waiting{site="a"}', values: 1 1 0 0}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="FedicdJobAwaitsApproval",run="r",site="a"}', value: 1}
          - {labels: '{alertname="FedicdRequestWaiting",site="a"}', value: 1}
      - {expr: *firing, eval_time: 3m}

  - name: a collapse counts from the third round, or in the last
    interval: 1m
    input_series:
      - {series: 'fedicd_job_collapsed{run="long"}', values: 1x9}
      - {series: 'fedicd_job_round{run="long"}', values: 2x3 3x2 4x2}
      - {series: 'fedicd_job_rounds{run="long"}', values: 15x9}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="long"}', values: 0x9}
      - {series: 'fedicd_job_collapsed{run="short"}', values: 1x4 0x4}
      - {series: 'fedicd_job_round{run="short"}', values: 1x9}
      - {series: 'fedicd_job_rounds{run="short"}', values: 1x9}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="short"}', values: 0x9}
      - {series: 'fedicd_job_collapsed{run="old"}', values: 1x9}
      - {series: 'fedicd_job_round{run="old"}', values: 15x9}
      - {series: 'fedicd_job_last_progress_timestamp_seconds{run="old"}', values: -90000x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: [{labels: '{alertname="FedicdModelCollapsed",run="short"}', value: 1}]
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="FedicdModelCollapsed",run="long"}', value: 1}]

  - name: a site's staff hear of a new refusal, and not of old ones
    interval: 1m
    input_series:
      - {series: 'fedicd_site_refusals_total{site="a",rule="budget"}', values: 0 0 1x30}
      - {series: 'fedicd_site_refusals_total{site="a",rule="tune"}', values: 7x32}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 2m
        exp_samples: [{labels: '{alertname="FedicdSiteRefused",site="a",rule="budget"}', value: 1}]
      - {expr: *firing, eval_time: 20m}

  - name: a budget is nearly spent with under a fifth left, and never without a limit
    interval: 1m
    input_series:
      - {series: 'fedicd_site_budget_left_epsilon{site="a"}', values: 1.7 1.5}
      - {series: 'fedicd_site_budget_limit_epsilon{site="a"}', values: 8 8}
      - {series: 'fedicd_site_budget_left_epsilon{site="b"}', values: Inf Inf}
      - {series: 'fedicd_site_budget_limit_epsilon{site="b"}', values: Inf Inf}
    promql_expr_test:
      - {expr: *firing, eval_time: 0m}
      - expr: *firing
        eval_time: 1m
        exp_samples: [{labels: '{alertname="FedicdBudgetNearlySpent",site="a"}', value: 1}]

  - name: a certificate alerts 30 days ahead
    interval: 1m
    input_series:
      - {series: 'fedicd_certificate_expiry_timestamp_seconds{certificate="root"}', values: 2592090x2}
      - {series: 'fedicd_certificate_expiry_timestamp_seconds{certificate="server"}', values: 9e6x2}
      - {series: 'fedicd_member_certificate_expiry_timestamp_seconds{site="a"}', values: 2592090x2}
    alert_rule_test:
      - {alertname: FedicdCertificateExpiring, eval_time: 1m}
      - alertname: FedicdCertificateExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, certificate: root}
            exp_annotations:
              summary: The root certificate of the server expires within 30 days, or has expired.
              description: &renew The coordinator renews it with `fedicd provision`.
          - exp_labels: {severity: warning, site: a}
            exp_annotations:
              summary: The site certificate of a expires within 30 days, or has expired.
              description: *renew

  - name: a damaged file and a silent exporter alert after a minute
    interval: 1m
    input_series:
      - {series: 'fedicd_file_readable{site="a",file="ledger"}', values: 1 0 0}
      - {series: 'fedicd_file_readable{site="b",file="ledger"}', values: 1 1 1}
      - {series: 'up{job="fedicd-server"}', values: 1 0 0}
      - {series: 'up{job="fedicd-site"}', values: 1 1 1}
      - {series: 'up{job="node"}', values: 0 0 0}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m}
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="FedicdFileUnreadable",site="a"}', value: 1}
          - {labels: '{alertname="FedicdExporterDown"}', value: 1}
