# For `promtool test rules`. Each check lists every alert that is firing at that time.
rule_files: [../../helm/nvcre/files/alerts.yaml]
evaluation_interval: 5m
tests:
  - name: a healthy installation, with a standby and the errors of routine
    interval: 1m
    input_series:
      - {series: 'nvcre_leader{pod="a"}', values: 1x60}
      - {series: 'nvcre_leader{pod="b"}', values: 0x60}
      - {series: 'nvcre_node_result{node="n", result="Passed"}', values: 1x60}
      - {series: 'nvcre_node_last_pass_timestamp_seconds{node="n"}', values: 0x60}
      - {series: 'nvcre_certification_verdict{namespace="s", certification="c", verdict="Passed"}', values: 1x60}
      - {series: 'nvcre_certification_verdict{namespace="s", certification="c", verdict="Failed"}', values: 0x60}
      - {series: 'nvcre_certification_completion_timestamp_seconds{namespace="s", certification="c"}', values: 0x60}
      - {series: nvcre_watch_failing_seconds, values: 20x60}
      - {series: 'nvcre_reconcile_total{result="ok"}', values: 0+10x60}
      - {series: 'nvcre_reconcile_total{result="retry"}', values: 0+2x60}
      - {series: 'nvcre_api_requests_total{code="200"}', values: 0+10x60}
      - {series: 'nvcre_api_requests_total{code="404"}', values: 0+10x60}
      - {series: 'nvcre_api_requests_total{code="409"}', values: 0+10x60}
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples: []

  - name: nodes, across a change of leader
    interval: 1m
    input_series:
      - {series: nvcre_leader, values: 1x30}
      - {series: 'nvcre_node_result{pod="a", node="bad", result="Failed"}', values: 1x30}
      - {series: 'nvcre_node_result{pod="a", node="odd", result="Suspect"}', values: 1x8 stale}
      - {series: 'nvcre_node_result{pod="b", node="odd", result="Suspect"}', values: _x8 1x22}
      - {series: 'nvcre_node_last_pass_timestamp_seconds{node="old"}', values: -2591400x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="NvcreNodeFailed", node="bad"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="NvcreNodeFailed", node="bad"}', value: 1}
          - {labels: '{alertname="NvcreNodeSuspect", node="odd"}', value: 1}
          - {labels: '{alertname="NvcreNodePassIsOld", node="old"}', value: 1}

  - name: a verdict is news for a day, and a run without one is stuck after a day
    interval: 5m
    input_series:
      - {series: nvcre_leader, values: 1x300}
      - {series: 'nvcre_certification_verdict{namespace="s", certification="c", verdict="Incomplete"}', values: 1x300}
      - {series: 'nvcre_certification_completion_timestamp_seconds{namespace="s", certification="c"}', values: 0x300}
      - {series: 'nvcre_certification_status{namespace="s", certification="c", status="in_progress"}', values: 0x300}
      - {series: 'nvcre_certification_status{namespace="s", certification="d", status="in_progress"}', values: 1x300}
    promql_expr_test:
      - expr: *firing
        eval_time: 23h
        exp_samples:
          - labels: '{alertname="NvcreCertificationNotPassed", namespace="s", certification="c", verdict="Incomplete"}'
            value: 1
      - expr: *firing
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="NvcreCertificationStuck", namespace="s", certification="d"}', value: 1}

  - name: a controller in trouble, which then only stands by
    interval: 1m
    input_series:
      - {series: nvcre_leader, values: 1x30 0x30}
      - {series: nvcre_watch_failing_seconds, values: 0+60x30 0x30}
      - {series: 'nvcre_reconcile_total{result="ok"}', values: 0+1x30}
      - {series: 'nvcre_reconcile_total{result="retry"}', values: 0+4x30}
      - {series: 'nvcre_api_requests_total{code="200"}', values: 0+10x30}
      - {series: 'nvcre_api_requests_total{code="0"}', values: 0+4x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="NvcreWatchFailing"}', value: 1}
          - {labels: '{alertname="NvcreReconcilesFailing"}', value: 1}
          - {labels: '{alertname="NvcreApiErrors"}', value: 1}
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="NvcreHasNoLeader"}', value: 1}

  - name: policies, beside one that is well and has no interval
    interval: 1m
    input_series:
      - {series: nvcre_leader, values: 1x90}
      - {series: 'nvcre_policy_ready{namespace="s", policy="well"}', values: 1x90}
      - {series: 'nvcre_policy_halted{namespace="s", policy="well"}', values: 0x90}
      - {series: 'nvcre_policy_node_pass_timestamp_seconds{namespace="s", policy="well", node="old"}', values: -900000x90}
      - {series: 'nvcre_policy_node_gated{namespace="s", policy="well", node="new"}', values: 1x10 stale}
      - {series: 'nvcre_policy_ready{namespace="s", policy="p"}', values: 0x90}
      - {series: 'nvcre_policy_halted{namespace="s", policy="p"}', values: 1x90}
      - {series: 'nvcre_policy_interval_seconds{namespace="s", policy="p"}', values: 86400x90}
      - {series: 'nvcre_policy_node_pass_timestamp_seconds{namespace="s", policy="p", node="busy"}', values: -300000x90}
      - {series: 'nvcre_policy_node_pass_timestamp_seconds{namespace="s", policy="p", node="due"}', values: -100000x90}
      - {series: 'nvcre_policy_node_gated{namespace="s", policy="p", node="bad"}', values: 1x90}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NvcrePolicyHalted", namespace="s", policy="p"}', value: 1}
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="NvcrePolicyHalted", namespace="s", policy="p"}', value: 1}
          - {labels: '{alertname="NvcrePolicyNotReady", namespace="s", policy="p"}', value: 1}
          - {labels: '{alertname="NvcreNodeStale", namespace="s", policy="p", node="busy"}', value: 1}
          - {labels: '{alertname="NvcreNodeStaysGated", namespace="s", policy="p", node="bad"}', value: 1}
