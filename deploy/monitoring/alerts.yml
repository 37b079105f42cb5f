# Prometheus alerts. Each ensemble is one job, with "zabra" in its name.
# docs/alerts.md has the cause and remedy of each.
groups:
  - name: zabra
    rules:
      - alert: ZabraNoServerAnswers
        expr: max by (job) (up{job=~".*zabra.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.job }} can be scraped."
      - alert: ZabraNoMajority
        expr: max by (job) (zabra_serving) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.job }} is serving."
      - alert: ZabraTwoLeaders
        expr: sum by (job) (zabra_leading * zabra_serving) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The servers of {{ $labels.job }} form more than one ensemble."
      - alert: ZabraFull
        expr: max by (job) (zabra_fullness_ratio) >= 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is full, and refuses writes that add data."
      - alert: ZabraReserveLow
        expr: max by (job) (zabra_reserve_used_ratio) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has used over half of the reserve for locks and elections."
      - alert: ZabraServerDown
        expr: up{job=~".*zabra.*"} == 0 and on (job) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: ZabraMemberAway
        expr: max by (job, member) (zabra_member_up) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The leader of {{ $labels.job }} has lost member {{ $labels.member }}."
      - alert: ZabraServerNotServing
        expr: zabra_serving == 0 and on (job) zabra_serving == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs, but does not serve."
      - alert: ZabraMemberLagging
        expr: max by (job, member) (zabra_member_lag_seconds) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Member {{ $labels.member }} of {{ $labels.job }} is over a second behind."
      - alert: ZabraFrequentElections
        expr: max by (job) (changes(zabra_epoch[30m])) > 7
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has changed its leader more than seven times in half an hour."
      - alert: ZabraSlowWrites
        expr: >-
          histogram_quantile(0.99,
          sum by (job, instance, le) (rate(zabra_request_duration_seconds_bucket{kind="write"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One write in a hundred takes over 250 ms on {{ $labels.instance }}."
      - alert: ZabraSlowDisk
        expr: >-
          histogram_quantile(0.99,
          sum by (job, instance, le) (rate(zabra_fsync_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One fsync in a hundred takes over 100 ms on {{ $labels.instance }}."
      - alert: ZabraServerBusy
        expr: rate(zabra_turn_duration_seconds_sum[5m]) > 0.7
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The main loop of {{ $labels.instance }} works over 70% of the time."
      - alert: ZabraFillingUp
        expr: max by (job) (zabra_fullness_ratio) >= 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanizePercentage }} full."
      - alert: ZabraQuotaNearlyUsed
        expr: max by (job, path, resource) (zabra_quota_used / zabra_quota_limit) >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.path }} has used {{ $value | humanizePercentage }} of its quota of {{ $labels.resource }}."
      - alert: ZabraClientsRefused
        expr: >-
          sum by (job, cause) (rate(zabra_refusals_total{cause=~"overloaded|too_many_watches"}[5m])) > 0
          or sum by (job, cause) (rate(zabra_disconnects_total{cause=~"busy|too_slow"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps refusing clients: {{ $labels.cause }}."
      - alert: ZabraSessionsExpiring
        expr: >-
          sum by (job) (increase(zabra_expired_sessions_total[10m])) > 10
          and sum by (job) (increase(zabra_expired_sessions_total[10m]))
          > 0.1 * max by (job) (max_over_time(zabra_sessions[10m]))
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the sessions of {{ $labels.job }} have expired in ten minutes."
      - alert: ZabraMemberChangeStuck
        expr: max by (job) (zabra_members_changing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A change of the members of {{ $labels.job }} has not ended."
      - alert: ZabraUpgradeUnfinished
        expr: max by (job) (zabra_upgrade_unfinished) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The upgrade of {{ $labels.job }} is unfinished."
