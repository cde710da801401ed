# To check a change: promtool test rules alerts.test.yml
# A summary looks up the job's name and the id that the console shows. As a label, that id would
# start the alert anew at each resume.
groups:
  - name: fedicd-federation
    rules:
      # The server keeps showing runs that ended long ago, and those should raise no alarm.
      - record: run:fedicd_job_recent:bool
        expr: |
          max without (state) (max_over_time(fedicd_job_state{state="running"}[1d])) == 1
          or (time() - fedicd_job_last_progress_timestamp_seconds < bool 86400) == 1

      # Before a round has finished there is nothing to compare with, and sites encode their notes.
      - alert: FedicdRoundStalled
        expr: |
          time() - fedicd_job_last_progress_timestamp_seconds
            > (clamp_min(3 * fedicd_job_last_round_duration_seconds, 1800)
               or 0 * fedicd_job_round + 6 * 3600)
          and ignoring (state) fedicd_job_state{state="running"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with printf "fedicd_job_info{run=%q}" $labels.run | query }}{{ with first . }}
            {{- .Labels.name }} (job {{ .Labels.job_id }}){{ end }}{{ else }}{{ $labels.run }}{{ end }}
            has made no progress for {{ $value | humanizeDuration }}.
          description: Ask the sites' staff whether their steps advance.

      - alert: FedicdSiteMissing
        expr: fedicd_member_missing == 1
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.site }} is missing from
            {{ with printf "fedicd_job_info{run=%q}" $labels.run | query }}{{ with first . }}
            {{- .Labels.name }} (job {{ .Labels.job_id }}){{ end }}{{ else }}{{ $labels.run }}{{ end }}.
          description: Ask its staff to check the machine, the link and `fedicd start`.

      # The wait lets a supervised job resubmit itself.
      - alert: FedicdJobStopped
        expr: |
          fedicd_job_state{state=~"stopped|failed"} == 1
          and ignoring (state) run:fedicd_job_recent:bool
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ with printf "fedicd_job_info{run=%q}" $labels.run | query }}{{ with first . }}
            {{- .Labels.name }} (job {{ .Labels.job_id }}){{ end }}{{ else }}{{ $labels.run }}{{ end }}
            has {{ $labels.state }}.
          description: Read the reason in the job's log, remove the cause, and submit it again.

      # A job can be refused before its first scrape, so a new series counts as an increase.
      - alert: FedicdJobRefused
        expr: |
          increase(fedicd_member_refusals_total[15m]) > 0
          or (fedicd_member_refusals_total
                unless last_over_time(fedicd_member_refusals_total[1d] offset 15m)
                and ignoring (site, rule) run:fedicd_job_recent:bool)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.site }} refused
            {{ with printf "fedicd_job_info{run=%q}" $labels.run | query }}{{ with first . }}
            {{- .Labels.name }} (job {{ .Labels.job_id }}){{ end }}{{ else }}{{ $labels.run }}{{ end }}
            by the rule {{ $labels.rule }}.
          description: The job's log explains the rule and names the remedy.

      - alert: FedicdJobAwaitsApproval
        expr: fedicd_member_awaiting_approval and ignoring (site, request) run:fedicd_job_recent:bool
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.site }} has yet to approve request {{ $labels.request }}, for
            {{ with printf "fedicd_job_info{run=%q}" $labels.run | query }}{{ with first . }}
            {{- .Labels.name }} (job {{ .Labels.job_id }}){{ end }}{{ else }}{{ $labels.run }}{{ end }}.
          description: Ask its staff to read `fedicd site requests KIT`, and to decide.

      # A model may well suggest nothing after its first round.
      - alert: FedicdModelCollapsed
        expr: |
          fedicd_job_collapsed == 1
          and run:fedicd_job_recent:bool
          and (fedicd_job_round > 2 or fedicd_job_round >= fedicd_job_rounds)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            The model of
            {{ with printf "fedicd_job_info{run=%q}" $labels.run | query }}{{ with first . }}
            {{- .Labels.name }} (job {{ .Labels.job_id }}){{ end }}{{ else }}{{ $labels.run }}{{ end }}
            suggests no correct code, or nearly every code.
          description: Check `learning_rate`, and under differential privacy `dp.epsilon`.

  - name: fedicd-site
    rules:
      - alert: FedicdSiteRefused
        expr: increase(fedicd_site_refusals_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.site }} refused a request by the rule {{ $labels.rule }}."
          description: "`fedicd site audit KIT --refusals` shows the job and explains the rule."

      - alert: FedicdRequestWaiting
        expr: fedicd_site_requests_waiting > 0
        labels: {severity: warning}
        annotations:
          summary: "Jobs that wait for the word of {{ $labels.site }}: {{ $value }}."
          description: "`fedicd site requests KIT` shows them. Approve or decline each."

      # With no limit both sides are +Inf, and this is false.
      - alert: FedicdBudgetNearlySpent
        expr: fedicd_site_budget_left_epsilon < 0.2 * fedicd_site_budget_limit_epsilon
        labels: {severity: warning}
        annotations:
          summary: 'Some patients of {{ $labels.site }} have ε = {{ printf "%.2f" $value }} left.'
          description: "`fedicd site budget KIT` shows how many, and on which jobs they spent it."

  - name: fedicd-installation
    rules:
      - alert: FedicdCertificateExpiring
        expr: |
          fedicd_certificate_expiry_timestamp_seconds - time() < 30 * 86400
          or fedicd_member_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ or $labels.certificate "site" }} certificate of {{ or $labels.site "the server" }}
            expires within 30 days, or has expired.
          description: The coordinator renews it with `fedicd provision`.

      - alert: FedicdFileUnreadable
        expr: fedicd_file_readable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The {{ $labels.file }} of {{ or $labels.site "the server" }} is missing or damaged.
          description: Restore it from a backup. At a site, `fedicd site check` names the file.

      - alert: FedicdExporterDown
        expr: up{job=~"fedicd-(server|site)"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nothing answers at {{ $labels.instance }}."
          description: The server or the site is probably down with it. Check `fedicd start`.
