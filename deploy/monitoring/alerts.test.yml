# promtool test rules alerts.test.yml
# Each case names all the alerts that fire at a time, so any other would fail it. Job `zabra` is in
# trouble, and job `calm-zabra` comes near.
rule_files: [alerts.yml]
tests:
  - name: servers that cannot be scraped
    interval: 1m
    input_series:
      - {series: 'up{job="zabra",instance="a"}', values: 1 0x20}
      - {series: 'up{job="zabra",instance="b"}', values: 1x9 0x10}
      - {series: 'up{job="calm-zabra",instance="a"}', values: 1 1 0 0 0 1x15}
      - {series: 'up{job="calm-zabra",instance="b"}', values: 1x20}
      - {series: 'up{job="other",instance="a"}', values: 0x20}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, job) (ALERTS{alertstate="firing"})', eval_time: 4m}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="ZabraServerDown",job="zabra"}', value: 1}]
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="ZabraNoServerAnswers",job="zabra"}', value: 1}]

  - name: one server stops serving, then all
    interval: 1m
    input_series:
      - {series: 'zabra_serving{job="zabra",instance="a"}', values: 1 0x20}
      - {series: 'zabra_serving{job="zabra",instance="b"}', values: 1x9 0x10}
      - {series: 'zabra_serving{job="calm-zabra",instance="a"}', values: 1x10 0 1x9}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="ZabraServerNotServing",job="zabra"}', value: 1}]
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="ZabraNoMajority",job="zabra"}', value: 1}]

  - name: two leaders, but not a handover between two scrapes
    interval: 1m
    input_series:
      - {series: 'zabra_serving{job="zabra",instance="a"}', values: 1x5}
      - {series: 'zabra_serving{job="zabra",instance="b"}', values: 1x5}
      - {series: 'zabra_leading{job="zabra",instance="a"}', values: 1x5}
      - {series: 'zabra_leading{job="zabra",instance="b"}', values: 1x5}
      - {series: 'zabra_serving{job="calm-zabra",instance="a"}', values: 1x5}
      - {series: 'zabra_serving{job="calm-zabra",instance="b"}', values: 1x5}
      - {series: 'zabra_leading{job="calm-zabra",instance="a"}', values: 1 1 1 1 0}
      - {series: 'zabra_leading{job="calm-zabra",instance="b"}', values: 0 0 0 1 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: [{labels: '{alertname="ZabraTwoLeaders",job="zabra"}', value: 1}]

  - name: members in trouble, while the leader changes
    interval: 1m
    input_series:
      - {series: 'zabra_member_up{job="zabra",instance="a",member="3"}', values: 0 0 0 stale}
      - {series: 'zabra_member_up{job="zabra",instance="b",member="3"}', values: _ _ _ 0x3}
      - {series: 'zabra_member_lag_seconds{job="zabra",instance="a",member="4"}', values: 2x6}
      - {series: 'zabra_member_up{job="calm-zabra",member="3"}', values: 1 1 0x4}
      - {series: 'zabra_member_lag_seconds{job="calm-zabra",member="2"}', values: 0.9x6}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ZabraMemberAway",job="zabra"}', value: 1}
          - {labels: '{alertname="ZabraMemberLagging",job="zabra"}', value: 1}
    alert_rule_test:
      - alertname: ZabraMemberAway
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: zabra, member: "3", severity: warning}
            exp_annotations: {summary: The leader of zabra has lost member 3.}

  - name: more elections than a restart of seven servers takes, and many expiries
    interval: 1m
    input_series:
      - {series: 'zabra_epoch{job="zabra"}', values: 1+1x10}
      - {series: 'zabra_expired_sessions_total{job="zabra"}', values: 0+5x10}
      - {series: 'zabra_sessions{job="zabra"}', values: 100x10}
      - {series: 'zabra_epoch{job="calm-zabra"}', values: 1+1x7 8x2}
      - {series: 'zabra_expired_sessions_total{job="calm-zabra"}', values: 0+5x10}
      - {series: 'zabra_sessions{job="calm-zabra"}', values: 10000x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="ZabraFrequentElections",job="zabra"}', value: 1}
          - {labels: '{alertname="ZabraSessionsExpiring",job="zabra"}', value: 1}

  - name: slowness
    interval: 1m
    input_series:
      - {series: 'zabra_request_duration_seconds_bucket{job="zabra",kind="write",le="0.25"}', values: 0+980x15}
      - {series: 'zabra_request_duration_seconds_bucket{job="zabra",kind="write",le="0.5"}', values: 0+1000x15}
      - {series: 'zabra_request_duration_seconds_bucket{job="zabra",kind="write",le="+Inf"}', values: 0+1000x15}
      - {series: 'zabra_fsync_duration_seconds_bucket{job="zabra",le="0.1"}', values: 0+980x15}
      - {series: 'zabra_fsync_duration_seconds_bucket{job="zabra",le="0.25"}', values: 0+1000x15}
      - {series: 'zabra_fsync_duration_seconds_bucket{job="zabra",le="+Inf"}', values: 0+1000x15}
      - {series: 'zabra_turn_duration_seconds_sum{job="zabra"}', values: 0+50x15}
      - {series: 'zabra_request_duration_seconds_bucket{job="calm-zabra",kind="write",le="0.25"}', values: 0+995x15}
      - {series: 'zabra_request_duration_seconds_bucket{job="calm-zabra",kind="write",le="0.5"}', values: 0+1000x15}
      - {series: 'zabra_request_duration_seconds_bucket{job="calm-zabra",kind="write",le="+Inf"}', values: 0+1000x15}
      - {series: 'zabra_fsync_duration_seconds_bucket{job="calm-zabra",le="0.1"}', values: 0+995x15}
      - {series: 'zabra_fsync_duration_seconds_bucket{job="calm-zabra",le="0.25"}', values: 0+1000x15}
      - {series: 'zabra_fsync_duration_seconds_bucket{job="calm-zabra",le="+Inf"}', values: 0+1000x15}
      - {series: 'zabra_turn_duration_seconds_sum{job="calm-zabra"}', values: 0+40x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="ZabraSlowWrites",job="zabra"}', value: 1}
          - {labels: '{alertname="ZabraSlowDisk",job="zabra"}', value: 1}
          - {labels: '{alertname="ZabraServerBusy",job="zabra"}', value: 1}

  - name: filling up, then full
    interval: 1m
    input_series:
      - {series: 'zabra_fullness_ratio{job="zabra"}', values: 0.85x9 1.01x5}
      - {series: 'zabra_reserve_used_ratio{job="zabra"}', values: 0x9 0.6x5}
      - {series: 'zabra_quota_used{job="zabra",path="/a",resource="nodes"}', values: 95x9 10x5}
      - {series: 'zabra_quota_limit{job="zabra",path="/a",resource="nodes"}', values: 100x15}
      - {series: 'zabra_fullness_ratio{job="calm-zabra"}', values: 0.79x15}
      - {series: 'zabra_quota_used{job="calm-zabra",path="/a",resource="nodes"}', values: 89x15}
      - {series: 'zabra_quota_limit{job="calm-zabra",path="/a",resource="nodes"}', values: 100x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="ZabraFillingUp",job="zabra"}', value: 1}
          - {labels: '{alertname="ZabraQuotaNearlyUsed",job="zabra"}', value: 1}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="ZabraFillingUp",job="zabra"}', value: 1}
          - {labels: '{alertname="ZabraFull",job="zabra"}', value: 1}
          - {labels: '{alertname="ZabraReserveLow",job="zabra"}', value: 1}
    alert_rule_test:
      - alertname: ZabraQuotaNearlyUsed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: zabra, path: /a, resource: nodes, severity: warning}
            exp_annotations: {summary: /a has used 95% of its quota of nodes.}

  - name: lasting refusals, but neither one burst nor ordinary answers
    interval: 1m
    input_series:
      - {series: 'zabra_refusals_total{job="zabra",cause="overloaded"}', values: 0+1x15}
      - {series: 'zabra_disconnects_total{job="zabra",cause="busy"}', values: 0+1x15}
      - {series: 'zabra_refusals_total{job="calm-zabra",cause="no_node"}', values: 0+99x15}
      - {series: 'zabra_disconnects_total{job="calm-zabra",cause="busy"}', values: 0x9 50x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples: [{labels: '{alertname="ZabraClientsRefused",job="zabra"}', value: 2}]

  - name: changes that were left half done
    interval: 5m
    input_series:
      - {series: 'zabra_members_changing{job="zabra"}', values: 1x9 0x290}
      - {series: 'zabra_upgrade_unfinished{job="zabra"}', values: 1x300}
    promql_expr_test:
      - {expr: *firing, eval_time: 29m}
      - expr: *firing
        eval_time: 30m
        exp_samples: [{labels: '{alertname="ZabraMemberChangeStuck",job="zabra"}', value: 1}]
      - expr: *firing
        eval_time: 24h
        exp_samples: [{labels: '{alertname="ZabraUpgradeUnfinished",job="zabra"}', value: 1}]
