# For `promtool test rules`. A sample comes each minute: `5+2x3` is 5 7 9 11, and `_` is no sample.
rule_files: [tapewatch.yml]
evaluation_interval: 1m

tests:
  - name: A run stalls, and one that finished does not
    interval: 1m
    input_series:
      - {series: 'tapewatch_train_last_progress_timestamp_seconds{instance="hung"}', values: 0+60x5 300x20}
      - {series: 'tapewatch_train_running{instance="hung"}', values: 1x26}
      - {series: 'tapewatch_train_last_progress_timestamp_seconds{instance="done"}', values: 0+60x5 300x20}
      - {series: 'tapewatch_train_running{instance="done"}', values: 1x5 0x20}
    promql_expr_test:
      - {eval_time: 15m, expr: 'ALERTS{alertname="TapewatchRunStalled"}', exp_samples: []}
      - eval_time: 16m
        expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TapewatchRunStalled", instance="hung"}', value: 1}]

  - name: The loss or the gradient is NaN or infinite, or was between two scrapes
    interval: 1m
    input_series:
      - {series: 'tapewatch_train_loss{instance="nan", model="m"}', values: 2 1 NaN NaN}
      - {series: 'tapewatch_train_loss{instance="inf", model="m"}', values: 2 1 Inf Inf}
      - {series: 'tapewatch_train_loss{instance="fine", model="m"}', values: 2 0 -3 1e300}
      - {series: 'tapewatch_train_gradient_norm{instance="fine", model="m"}', values: 2 0 3 1e300}
      - {series: 'tapewatch_train_gradient_norm{instance="nan", model="m"}', values: 2 1 NaN NaN}
      - {series: 'tapewatch_train_gradient_norm{instance="no loss", model="m"}', values: 2 1 NaN NaN}
      - {series: 'tapewatch_numerics_replays_total{instance="brief"}', values: _ _ 1 1}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertname="TapewatchLossNotFinite"}', exp_samples: []}
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TapewatchLossNotFinite", instance="nan"}', value: 1}
          - {labels: '{alertname="TapewatchLossNotFinite", instance="inf"}', value: 1}
          - {labels: '{alertname="TapewatchLossNotFinite", instance="no loss"}', value: 1}
          - {labels: '{alertname="TapewatchLossNotFinite", instance="brief"}', value: 1}

  - name: The very first error fires, though increase() sees nothing, and so does a later one
    interval: 1m
    input_series:
      - {series: 'tapewatch_op_errors_total{instance="a", op="MatMul", code="INTERNAL"}', values: _x5 1x19 3x5}
      - {series: 'target_info{instance="a", service_instance_id="one"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertname="TapewatchOpErrors"}', exp_samples: []}
      - {eval_time: 8m, expr: 'increase(tapewatch_op_errors_total[10m]) > 0', exp_samples: []}
      - {eval_time: 5m, expr: *firing, exp_samples: &op_errors [{labels: '{alertname="TapewatchOpErrors", instance="a"}', value: 1}]}
      - {eval_time: 16m, expr: 'ALERTS{alertname="TapewatchOpErrors"}', exp_samples: []}
    alert_rule_test:
      - eval_time: 26m
        alertname: TapewatchOpErrors
        exp_alerts:
          - exp_labels: {instance: a, op: MatMul, code: INTERNAL, severity: warning}
            exp_annotations:
              summary: "a: MatMul failed 2 time(s) with INTERNAL."
              runbook_url: docs/runbook.md#operrors

  - name: An error outlives the process that died of it
    interval: 1m
    input_series:
      - {series: 'tapewatch_op_errors_total{instance="a"}', values: _ 1 stale}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing, exp_samples: *op_errors}
      - {eval_time: 12m, expr: ALERTS, exp_samples: []}

  - name: A new process at the same address fails as often as the last
    interval: 1m
    input_series:
      - {series: 'tapewatch_op_errors_total{instance="a"}', values: 1x25}
      - {series: 'target_info{instance="a", service_instance_id="one"}', values: 1x19 stale}
      - {series: 'target_info{instance="a", service_instance_id="two"}', values: _x20 1x5}
    promql_expr_test:
      - {eval_time: 19m, expr: ALERTS, exp_samples: []}
      - {eval_time: 20m, expr: *firing, exp_samples: *op_errors}

  - name: A gap in scraping does not bring an old error back
    interval: 1m
    input_series:
      - {series: 'tapewatch_op_errors_total{instance="a"}', values: 1x14 stale _x12 1x20}
      - {series: 'target_info{instance="a", service_instance_id="one"}', values: 1x14 stale _x12 1x20}
    promql_expr_test:
      - {eval_time: 45m, expr: 'count_over_time(ALERTS[33m])', exp_samples: []}

  - name: Steps slow down; those that were always slow, or are still short, do not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_train_step_duration_seconds_sum{instance="slowed"}', values: 0+60x60}
      - {series: 'tapewatch_train_step_duration_seconds_count{instance="slowed"}', values: 0+600x30 18060+60x29}
      - {series: 'tapewatch_train_running{instance="slowed"}', values: 1x60}
      - {series: 'tapewatch_train_step_duration_seconds_sum{instance="steady"}', values: 0+60x60}
      - {series: 'tapewatch_train_step_duration_seconds_count{instance="steady"}', values: 0+6x60}
      - {series: 'tapewatch_train_running{instance="steady"}', values: 1x60}
      - {series: 'tapewatch_train_step_duration_seconds_sum{instance="short"}', values: 0+60x60}
      - {series: 'tapewatch_train_step_duration_seconds_count{instance="short"}', values: 0+60000x30 1806000+6000x29}
      - {series: 'tapewatch_train_running{instance="short"}', values: 1x60}
    promql_expr_test:
      - {eval_time: 30m, expr: 'ALERTS{alertname="TapewatchSlowSteps"}', exp_samples: []}
      - {eval_time: 50m, expr: *firing, exp_samples: [{labels: '{alertname="TapewatchSlowSteps", instance="slowed"}', value: 1}]}

  - name: A run waits for data; one long wait does not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_train_data_wait_seconds_sum{instance="starved"}', values: 0+6x10 105+45x19}
      - {series: 'tapewatch_train_step_duration_seconds_sum{instance="starved"}', values: 0+54x10 555+15x19}
      - {series: 'tapewatch_train_running{instance="starved"}', values: 1x30}
      - {series: 'tapewatch_train_data_wait_seconds_sum{instance="hiccup"}', values: 0x14 240x15}
      - {series: 'tapewatch_train_step_duration_seconds_sum{instance="hiccup"}', values: 0+60x10 600x3 660+60x15}
      - {series: 'tapewatch_train_running{instance="hiccup"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertname="TapewatchInputBound"}', exp_samples: []}
      - eval_time: 30m
        expr: &ever_fired count by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        exp_samples: [{labels: '{alertname="TapewatchInputBound", instance="starved"}', value: 1}]

  - name: Memory keeps growing; one step up, or a sawtooth, does not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_tensor_live_bytes{instance="leak"}', values: 1e8x10 1e8+1e7x30}
      - {series: 'tapewatch_tensor_live_bytes{instance="step"}', values: 1e8x10 9e9x30}
      - {series: 'tapewatch_tensor_live_bytes{instance="saw"}', values: 0+1e9x4 0+2e9x4 0+3e9x4 0+4e9x4 0+5e9x4 0+6e9x4 0+7e9x4 0+8e9x4}
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS{alertname="TapewatchMemoryGrowth"}', exp_samples: []}
      - {eval_time: 39m, expr: *ever_fired, exp_samples: [{labels: '{alertname="TapewatchMemoryGrowth", instance="leak"}', value: 1}]}

  - name: A function keeps being retraced, or made anew; a burst at the start, or a sweep over models, does not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_function_traces_total{instance="storm", reason="shape"}', values: 0x5 2+2x20}
      - {series: 'tapewatch_function_traces_total{instance="storm", reason="python_value"}', values: 0x5 1+1x20}
      - {series: 'tapewatch_function_traces_total{instance="burst", reason="shape"}', values: 0x5 40x20}
      - {series: 'tapewatch_function_traces_total{instance="remade", reason="first_call"}', values: 0x5 50+50x20}
      - {series: 'tapewatch_function_traces_total{instance="layers", reason="first_call"}', values: 0x5 500x20}
      - {series: 'tapewatch_function_traces_total{instance="sweep", reason="first_call"}', values: 0+10x26}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertname="TapewatchRetraceStorm"}', exp_samples: []}
      - eval_time: 25m
        expr: *ever_fired
        exp_samples:
          - {labels: '{alertname="TapewatchRetraceStorm", instance="storm"}', value: 1}
          - {labels: '{alertname="TapewatchRetraceStorm", instance="remade"}', value: 1}

  - name: The other alerts on counters fire on the first event, and clear
    interval: 1m
    input_series:
      - {series: 'tapewatch_pass_errors_total{instance="a"}', values: _ _ 1x20}
      - {series: 'tapewatch_checkpoint_errors_total{instance="a"}', values: _ _ 1x20}
      - {series: 'tapewatch_monitoring_overflows_total{instance="a"}', values: _ _ 1x20}
      - {series: 'tapewatch_export_failures_total{instance="a"}', values: 0 0 1x20}
    promql_expr_test:
      - {eval_time: 1m, expr: ALERTS, exp_samples: []}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TapewatchPassFailure", instance="a"}', value: 1}
          - {labels: '{alertname="TapewatchCheckpointFailing", instance="a"}', value: 1}
          - {labels: '{alertname="TapewatchCardinalityOverflow", instance="a"}', value: 1}
          - {labels: '{alertname="TapewatchExportFailing", instance="a"}', value: 1}
      - {eval_time: 13m, expr: 'ALERTS{alertname="TapewatchPassFailure"}', exp_samples: []}
      - {eval_time: 13m, expr: 'ALERTS{alertname="TapewatchCheckpointFailing"}', exp_samples: []}
      - {eval_time: 13m, expr: 'ALERTS{alertname="TapewatchCardinalityOverflow"}', exp_samples: []}
      - {eval_time: 13m, expr: 'ALERTS{alertname="TapewatchExportFailing"}', exp_samples: []}

  - name: The rank that the others wait for is named, by its target label or by its resource
    interval: 1m
    input_series:
      - {series: 'tapewatch_collective_wait_seconds_sum{job="a", instance="a0", rank="0", collective="all_reduce"}', values: 0+30x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="a", instance="a1", rank="1", collective="all_reduce"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="a", instance="a2", rank="2", collective="all_reduce"}', values: 0+30x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="b", instance="b0", collective="all_reduce"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="b", instance="b1", collective="all_reduce"}', values: 0+45x30}
      - {series: 'target_info{job="b", instance="b0", rank="0"}', values: 1x30}
      - {series: 'target_info{job="b", instance="b1", rank="1"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TapewatchStraggler", instance="a1"}', value: 1}
          - {labels: '{alertname="TapewatchStraggler", instance="b0"}', value: 1}
    alert_rule_test:
      - eval_time: 20m
        alertname: TapewatchStraggler
        exp_alerts:
          - exp_labels: {job: a, instance: a1, rank: "1", severity: warning}
            exp_annotations:
              summary: "a1: rank 1 keeps its peers waiting 50% of the time."
              runbook_url: docs/runbook.md#straggler
          - exp_labels: {job: b, instance: b0, rank: "0", severity: warning}
            exp_annotations:
              summary: "b0: rank 0 keeps its peers waiting 75% of the time."
              runbook_url: docs/runbook.md#straggler

  - name: No straggler among equals, in one pause, beside one idle rank, alone, or among processes that are no ranks
    interval: 1m
    input_series:
      - {series: 'tapewatch_collective_wait_seconds_sum{job="equal", instance="e0", rank="0", collective="all_reduce"}', values: 0+30x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="equal", instance="e1", rank="1", collective="all_reduce"}', values: 0+28x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="pause", instance="p0", rank="0", collective="all_reduce"}', values: 0x5 200x25}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="pause", instance="p1", rank="1", collective="all_reduce"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="idle", instance="i0", rank="0", collective="all_reduce"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="idle", instance="i1", rank="1", collective="all_reduce"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="idle", instance="i2", rank="2", collective="all_reduce"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="idle", instance="i3", rank="3", collective="all_reduce"}', values: 0+36x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="alone", instance="l0", rank="0", collective="all_reduce"}', values: 0+30x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="unrelated", instance="u0", collective="all_reduce"}', values: 0+30x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="unrelated", instance="u1", collective="all_reduce"}', values: 0x30}
    promql_expr_test:
      - {eval_time: 30m, expr: *ever_fired, exp_samples: []}
      - {eval_time: 30m, expr: 'ALERTS{alertname="TapewatchStraggler"}', exp_samples: []}
