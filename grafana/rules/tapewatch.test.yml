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

  - name: Ranks behind one instance are compared, and two runs of one job are not, with or without names
    interval: 1m
    input_series:
      - {series: 'tapewatch_collective_wait_seconds_sum{job="a", instance="ddp", rank="0"}', values: 0+30x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="a", instance="ddp", rank="1"}', values: 0x30}
      - {series: 'target_info{job="a", instance="ddp", tapewatch_run_name="one"}', values: 1x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="a", instance="even", rank="0"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="a", instance="even", rank="1"}', values: 0x30}
      - {series: 'target_info{job="a", instance="even", tapewatch_run_name="two"}', values: 1x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="b", instance="late", rank="0"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="b", instance="late", rank="1"}', values: 0+30x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="b", instance="idle", rank="0"}', values: 0+50x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="b", instance="idle", rank="1"}', values: 0+50x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="b", instance="busy", rank="0"}', values: 0x30}
      - {series: 'tapewatch_collective_wait_seconds_sum{job="b", instance="busy", rank="1"}', values: 0x30}
    promql_expr_test: []
    alert_rule_test:
      - eval_time: 20m
        alertname: TapewatchStraggler
        exp_alerts:
          - exp_labels: {job: b, instance: late, rank: "0", severity: warning}
            exp_annotations:
              summary: "late: rank 0 keeps its peers waiting 50% of the time."
              runbook_url: docs/runbook.md#straggler
          - exp_labels: {job: a, instance: ddp, rank: "1", tapewatch_run_name: one, severity: warning}
            exp_annotations:
              summary: "ddp: rank 1 keeps its peers waiting 50% of the time."
              runbook_url: docs/runbook.md#straggler

  - name: Steps that stay slow for hours keep their alert until they are fast again; a new process starts afresh
    interval: 1m
    input_series:
      - {series: 'tapewatch_train_step_duration_seconds_sum{instance="slowed"}', values: 0+60x330}
      - {series: 'tapewatch_train_step_duration_seconds_count{instance="slowed"}', values: 0+60x60 3620+20x239 8460+60x29}
      - {series: 'tapewatch_train_running{instance="slowed"}', values: 1x330}
      - {series: 'tapewatch_train_step_duration_seconds_sum{instance="replaced"}', values: 0+60x60 stale _x9 0+60x260}
      - {series: 'tapewatch_train_step_duration_seconds_count{instance="replaced"}', values: 0+60x60 stale _x9 0+20x260}
      - {series: 'tapewatch_train_running{instance="replaced"}', values: 1x60 stale _x9 1x260}
      - {series: 'target_info{instance="replaced", service_instance_id="one"}', values: 1x60 stale}
      - {series: 'target_info{instance="replaced", service_instance_id="two"}', values: _x71 1x260}
    promql_expr_test:
      - eval_time: 300m
        expr: count by (alertname, instance) (count_over_time(ALERTS{alertstate="firing"}[220m]) >= 220)
        exp_samples: [{labels: '{alertname="TapewatchSlowSteps", instance="slowed"}', value: 1}]
      - {eval_time: 300m, expr: 'count_over_time(ALERTS{instance="replaced"}[5h])', exp_samples: []}
      - {eval_time: 310m, expr: ALERTS, exp_samples: []}

  - name: An error that was scraped once, between two evaluations, fires
    interval: 15s
    input_series:
      - {series: 'tapewatch_op_errors_total{instance="a"}', values: _x5 1 stale}
    promql_expr_test:
      - {eval_time: 2m, expr: *firing, exp_samples: *op_errors}

  - name: A run fails or is killed; a clean finish and Ctrl-C fire nothing, even once the endpoint has gone
    interval: 1m
    input_series:
      - {series: 'tapewatch_run_state{instance="failed", state="running"}', values: 1 1 0 stale}
      - {series: 'tapewatch_run_state{instance="failed", state="failed"}', values: 0 0 1 stale}
      - {series: 'tapewatch_run_state{instance="killed", state="running"}', values: 1 1 0 1x20}
      - {series: 'tapewatch_run_state{instance="killed", state="killed"}', values: 0 0 1 0x20}
      - {series: 'tapewatch_run_cause_info{instance="killed", value="oom_kill"}', values: _ _ 1 stale}
      - {series: 'tapewatch_run_state{instance="done", state="running"}', values: 1 1 0 stale}
      - {series: 'tapewatch_run_state{instance="done", state="succeeded"}', values: 0 0 1 stale}
      - {series: 'tapewatch_run_state{instance="done", state="failed"}', values: 0 0 0 stale}
      - {series: 'tapewatch_run_state{instance="ctrl-c", state="running"}', values: 1 1 0 stale}
      - {series: 'tapewatch_run_state{instance="ctrl-c", state="interrupted"}', values: 0 0 1 stale}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertname="TapewatchRunFailed"}', exp_samples: []}
      - eval_time: 20m
        expr: *ever_fired
        exp_samples:
          - {labels: '{alertname="TapewatchRunFailed", instance="failed"}', value: 1}
          - {labels: '{alertname="TapewatchRunFailed", instance="killed"}', value: 1}
      - {eval_time: 14m, expr: ALERTS, exp_samples: []}
    alert_rule_test:
      - eval_time: 10m
        alertname: TapewatchRunFailed
        exp_alerts:
          - exp_labels: {instance: failed, state: failed, severity: critical}
            exp_annotations: {summary: "failed: the run failed.", runbook_url: docs/runbook.md#runfailed}
          - exp_labels: {instance: killed, state: killed, cause: oom_kill, severity: critical}
            exp_annotations: {summary: "killed: the run was killed (oom_kill).", runbook_url: docs/runbook.md#runfailed}

  - name: A run vanishes or is replaced, scraped or pushing; a short outage is not that, and a lost host is no stall
    interval: 1m
    input_series:
      - {series: 'tapewatch_run_state{instance="lost", state="running"}', values: 1x5 stale}
      - {series: 'tapewatch_train_running{instance="lost"}', values: 1x5 stale}
      - {series: 'tapewatch_train_last_progress_timestamp_seconds{instance="lost"}', values: 0x5 stale}
      - {series: 'tapewatch_process_heartbeat_timestamp_seconds{instance="lost"}', values: 0+60x5 stale}
      - {series: 'tapewatch_run_state{instance="outage", state="running"}', values: 1x5 stale _ 1x25}
      - {series: 'tapewatch_run_state{instance="replaced", state="running"}', values: 1x30}
      - {series: 'tapewatch_run_start_timestamp_seconds{instance="replaced"}', values: 0x9 600x20}
      - {series: 'tapewatch_run_state{instance="followed", state="running"}', values: 1x8 0 1x20}
      - {series: 'tapewatch_run_start_timestamp_seconds{instance="followed"}', values: 0x9 600x20}
      - {series: 'tapewatch_run_state{instance="pushed", state="running"}', values: 1x30}
      - {series: 'push_time_seconds{instance="pushed"}', values: 0+60x5 300x25}
      - {series: 'tapewatch_run_state{instance="pushed and done", state="running"}', values: 1x4 0x25}
      - {series: 'push_time_seconds{instance="pushed and done"}', values: 0+60x5 300x25}
    promql_expr_test:
      - {eval_time: 8m, expr: 'ALERTS{alertname="TapewatchRunVanished"}', exp_samples: []}
      - eval_time: 30m
        expr: *ever_fired
        exp_samples:
          - {labels: '{alertname="TapewatchRunVanished", instance="lost"}', value: 1}
          - {labels: '{alertname="TapewatchRunVanished", instance="replaced"}', value: 1}
          - {labels: '{alertname="TapewatchRunVanished", instance="pushed"}', value: 1}

  - name: One rank stops answering; a process that has exited does not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_run_state{instance="a", state="running"}', values: 1x20}
      - {series: 'tapewatch_process_heartbeat_timestamp_seconds{instance="a", rank="0", role="main"}', values: 0+60x20}
      - {series: 'tapewatch_process_heartbeat_timestamp_seconds{instance="a", rank="0", role="worker"}', values: 0+60x5 stale}
      - {series: 'tapewatch_process_heartbeat_timestamp_seconds{instance="a", rank="1", role="main"}', values: 0+60x5 300x15}
    promql_expr_test:
      - {eval_time: 7m, expr: 'ALERTS{alertname="TapewatchProcessUnresponsive"}', exp_samples: []}
      - {eval_time: 20m, expr: *ever_fired, exp_samples: [{labels: '{alertname="TapewatchProcessUnresponsive", instance="a"}', value: 1}]}
    alert_rule_test:
      - eval_time: 8m
        alertname: TapewatchProcessUnresponsive
        exp_alerts:
          - exp_labels: {instance: a, rank: "1", role: main, severity: critical}
            exp_annotations:
              summary: "a, rank 1: a main process has sent no heartbeat for 3m 0s."
              runbook_url: docs/runbook.md#processunresponsive

  - name: A long evaluation is no stall, nor is the wait for it, until it has lasted too long
    interval: 1m
    input_series:
      - {series: 'tapewatch_train_running{instance="a", rank="0"}', values: 1x130}
      - {series: 'tapewatch_train_last_progress_timestamp_seconds{instance="a", rank="0"}', values: 0+60x130}
      - {series: 'tapewatch_train_phase{instance="a", rank="0", phase="evaluation"}', values: 1x130}
      - {series: 'tapewatch_train_phase_start_timestamp_seconds{instance="a", rank="0"}', values: 0x130}
      - {series: 'tapewatch_train_running{instance="a", rank="1"}', values: 1x130}
      - {series: 'tapewatch_train_last_progress_timestamp_seconds{instance="a", rank="1"}', values: 0x130}
      - {series: 'tapewatch_train_phase{instance="a", rank="1", phase="backward"}', values: 1x130}
      - {series: 'tapewatch_train_phase_start_timestamp_seconds{instance="a", rank="1"}', values: 0x130}
    promql_expr_test:
      - {eval_time: 120m, expr: 'count_over_time(ALERTS[3h])', exp_samples: []}
      - eval_time: 121m
        expr: count by (alertname, rank) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="TapewatchRunStalled", rank="0"}', value: 1}]

  - name: One failed step, or one bad gradient, fires; the overflows that a scaler skips do not
    interval: 1m
    input_series:
      - {series: 'tapewatch_train_failed_steps_total{instance="a"}', values: 0 0 1x20}
      - {series: 'tapewatch_train_nonfinite_gradients_total{instance="a", group="0"}', values: _ _ 1x20}
      - {series: 'tapewatch_train_nonfinite_gradients_total{instance="a", group="1"}', values: _ _ 1x20}
      - {series: 'tapewatch_train_skipped_steps_total{instance="scaled"}', values: 0 5+1x20}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertname="TapewatchStepsFailing"}', exp_samples: []}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TapewatchStepsFailing", instance="a"}', value: 1}
          - {labels: '{alertname="TapewatchGradientsNotFinite", instance="a"}', value: 1}
      - {eval_time: 13m, expr: 'ALERTS{alertname="TapewatchGradientsNotFinite"}', exp_samples: []}

  - name: One layer's gradients vanish or explode; a zero at the start, a spike and a run that has ended do not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_layer_gradient_norm{instance="vanishes", root="m", layer="a"}', values: 0.1x4 1e-12x35}
      - {series: 'tapewatch_layer_gradient_norm{instance="vanishes", root="m", layer="b"}', values: 0.5x40}
      - {series: 'tapewatch_layer_weight_norm{instance="vanishes", root="m", layer="a"}', values: 3x40}
      - {series: 'tapewatch_train_running{instance="vanishes"}', values: 1x40}
      - {series: 'tapewatch_layer_gradient_norm{instance="explodes", root="m", layer="a"}', values: 0.1x4 1e6x35}
      - {series: 'tapewatch_layer_gradient_norm{instance="explodes", root="m", layer="b"}', values: 0.5x40}
      - {series: 'tapewatch_layer_weight_norm{instance="explodes", root="m", layer="a"}', values: 3x40}
      - {series: 'tapewatch_train_running{instance="explodes"}', values: 1x40}
      - {series: 'tapewatch_layer_gradient_norm{instance="starts-at-zero", root="m", layer="a"}', values: 0x7 1e-4x32}
      - {series: 'tapewatch_layer_gradient_norm{instance="starts-at-zero", root="m", layer="b"}', values: 0.5x40}
      - {series: 'tapewatch_layer_weight_norm{instance="starts-at-zero", root="m", layer="a"}', values: 3x40}
      - {series: 'tapewatch_train_running{instance="starts-at-zero"}', values: 1x40}
      - {series: 'tapewatch_layer_gradient_norm{instance="spike", root="m", layer="a"}', values: 0.1x14 1e6x7 0.1x17}
      - {series: 'tapewatch_layer_gradient_norm{instance="spike", root="m", layer="b"}', values: 0.5x40}
      - {series: 'tapewatch_layer_weight_norm{instance="spike", root="m", layer="a"}', values: 3x40}
      - {series: 'tapewatch_train_running{instance="spike"}', values: 1x40}
      - {series: 'tapewatch_layer_gradient_norm{instance="ended", root="m", layer="a"}', values: 0x40}
      - {series: 'tapewatch_layer_gradient_norm{instance="ended", root="m", layer="b"}', values: 0.5x40}
      - {series: 'tapewatch_layer_weight_norm{instance="ended", root="m", layer="a"}', values: 3x40}
      - {series: 'tapewatch_train_running{instance="ended"}', values: 0x40}
    promql_expr_test:
      - {eval_time: 15m, expr: 'ALERTS{alertname="TapewatchLayerGradients", alertstate="firing"}', exp_samples: []}
      - eval_time: 25m
        expr: count by (alertname, instance, layer, trend) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="TapewatchLayerGradients", instance="vanishes", layer="a", trend="vanish"}', value: 1}
          - {labels: '{alertname="TapewatchLayerGradients", instance="explodes", layer="a", trend="explode"}', value: 1}

  - name: A loss rises and stays, from either sign; a spike, noise, a rise near 0 and a new process do not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_train_loss{instance="plateau"}', values: 11-1x8 2.5x10 7x70}
      - {series: 'tapewatch_train_loss{instance="negative"}', values: -5x19 3x70}
      - {series: 'tapewatch_train_loss{instance="spike"}', values: 2x19 900x8 2x60}
      - {series: 'tapewatch_train_loss{instance="noise"}', values: 1x19 5 5 1 5 5 5 1 5 5 5 1 5 5 5 1 5 5 5 1 5 5 5 1 1x45}
      - {series: 'tapewatch_train_loss{instance="tiny"}', values: 1e-5x19 1e-2x70}
      - {series: 'tapewatch_train_loss{instance="new"}', values: 0.1x19 9x70}
      - {series: 'target_info{instance="new", service_instance_id="one"}', values: 1x19 stale}
      - {series: 'target_info{instance="new", service_instance_id="two"}', values: _x20 1x70}
      - {series: 'tapewatch_train_steps_total{instance="plateau"}', values: &steps 0+100x90}
      - {series: 'tapewatch_train_steps_total{instance="negative"}', values: *steps}
      - {series: 'tapewatch_train_steps_total{instance="spike"}', values: *steps}
      - {series: 'tapewatch_train_steps_total{instance="noise"}', values: *steps}
      - {series: 'tapewatch_train_steps_total{instance="tiny"}', values: *steps}
      - {series: 'tapewatch_train_steps_total{instance="new"}', values: *steps}
    promql_expr_test:
      - {eval_time: 20m, expr: 'ALERTS{alertname="TapewatchLossDiverged"}', exp_samples: []}
      - eval_time: 60m
        expr: *ever_fired
        exp_samples: &diverged
          - {labels: '{alertname="TapewatchLossDiverged", instance="plateau"}', value: 1}
          - {labels: '{alertname="TapewatchLossDiverged", instance="negative"}', value: 1}
      - {eval_time: 88m, expr: *firing, exp_samples: *diverged}

  - name: Resident memory keeps growing in training; loading data beforehand, or one step up, does not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_process_resident_memory_bytes{instance="leak", role="worker"}', values: 1e9x10 1e9+5e7x30}
      - {series: 'tapewatch_train_steps_total{instance="leak"}', values: 0+100x41}
      - {series: 'tapewatch_process_resident_memory_bytes{instance="step", role="main"}', values: 1e9x10 9e9x30}
      - {series: 'tapewatch_train_steps_total{instance="step"}', values: 0+100x41}
      - {series: 'tapewatch_process_resident_memory_bytes{instance="loading", role="main"}', values: 1e9+5e8x41}
      - {series: 'tapewatch_train_steps_total{instance="loading"}', values: 0x41}
      - {series: 'tapewatch_process_resident_memory_bytes{instance="not python", role="main"}', values: 1e9+5e7x41}
    promql_expr_test:
      - {eval_time: 4m, expr: 'ALERTS{alertname="TapewatchResidentMemoryGrowth"}', exp_samples: []}
      - eval_time: 40m
        expr: *ever_fired
        exp_samples:
          - {labels: '{alertname="TapewatchResidentMemoryGrowth", instance="leak"}', value: 1}
          - {labels: '{alertname="TapewatchResidentMemoryGrowth", instance="not python"}', value: 1}

  - name: A GPU idles while its run trains; one that is busy, waits for a checkpoint or has no run does not
    interval: 1m
    input_series:
      - {series: 'tapewatch_gpu_utilization{instance="a", gpu="0"}', values: 0.9x30}
      - {series: 'tapewatch_gpu_utilization{instance="a", gpu="1"}', values: 0.9x5 0.01x25}
      - {series: 'tapewatch_train_running{instance="a", rank="0"}', values: 1x30}
      - {series: 'tapewatch_gpu_utilization{instance="saving", gpu="0"}', values: 0x30}
      - {series: 'tapewatch_train_running{instance="saving"}', values: 1x30}
      - {series: 'tapewatch_train_phase{instance="saving", phase="checkpoint"}', values: 1x30}
      - {series: 'tapewatch_gpu_utilization{instance="done", gpu="0"}', values: 0x30}
      - {series: 'tapewatch_train_running{instance="done"}', values: 0x30}
    promql_expr_test:
      - {eval_time: 8m, expr: 'ALERTS{alertname="TapewatchGpuIdle"}', exp_samples: []}
      - {eval_time: 30m, expr: *ever_fired, exp_samples: [{labels: '{alertname="TapewatchGpuIdle", instance="a"}', value: 1}]}

  - name: A GPU is throttled by heat; its power limit, or a hot minute, does not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_gpu_throttled{instance="hot", gpu="0", reason="thermal"}', values: 0x5 1x25}
      - {series: 'tapewatch_gpu_throttled{instance="busy", gpu="0", reason="power_cap"}', values: 1x30}
      - {series: 'tapewatch_gpu_throttled{instance="brief", gpu="0", reason="thermal"}', values: 0x5 1x3 0x20}
    promql_expr_test:
      - {eval_time: 5m, expr: 'ALERTS{alertname="TapewatchGpuThrottled"}', exp_samples: []}
      - {eval_time: 30m, expr: *ever_fired, exp_samples: [{labels: '{alertname="TapewatchGpuThrottled", instance="hot"}', value: 1}]}

  - name: A GPU is lost or has an uncorrected error; corrected errors do not count
    interval: 1m
    input_series:
      - {series: 'tapewatch_gpu_lost{instance="lost", gpu="0"}', values: 0 0 1 stale}
      - {series: 'tapewatch_gpu_ecc_errors_total{instance="bad", gpu="0", kind="uncorrected"}', values: 0 0 1x10}
      - {series: 'tapewatch_gpu_ecc_errors_total{instance="fine", gpu="0", kind="corrected"}', values: 0+5x12}
      - {series: 'tapewatch_gpu_lost{instance="fine", gpu="0"}', values: 0x12}
    promql_expr_test:
      - {eval_time: 1m, expr: 'ALERTS{alertname="TapewatchGpuFailing"}', exp_samples: []}
      - eval_time: 9m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TapewatchGpuFailing", instance="lost"}', value: 1}
          - {labels: '{alertname="TapewatchGpuFailing", instance="bad"}', value: 1}
