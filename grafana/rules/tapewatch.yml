# Written by `python -m tapewatch.grafana`. Change the thresholds there, not here.
groups:
- name: tapewatch
  rules:
  - record: model:tapewatch_train_examples:rate
    expr: rate(tapewatch_train_examples_total[300s])
  - record: model:tapewatch_train_step_duration_seconds:mean
    expr: rate(tapewatch_train_step_duration_seconds_sum[300s]) / rate(tapewatch_train_step_duration_seconds_count[300s])
  - record: model:tapewatch_train_data_wait:ratio
    expr: rate(tapewatch_train_data_wait_seconds_sum[300s]) / (rate(tapewatch_train_data_wait_seconds_sum[300s])
      + rate(tapewatch_train_step_duration_seconds_sum[300s]))
  - record: rank:tapewatch_collective_wait:ratio
    expr: sum without (collective) (rate(tapewatch_collective_wait_seconds_sum[300s])) * on (job, instance) group_left
      (rank) topk by (job, instance) (1, target_info{rank!=""}) or sum without (collective) (rate(tapewatch_collective_wait_seconds_sum[300s]))
      and on (job, instance) tapewatch_collective_wait_seconds_sum{rank!=""}
  - record: process:tapewatch_numerics_replays:count
    expr: tapewatch_numerics_replays_total * on (job, instance) group_left (service_instance_id) topk by (job, instance)
      (1, target_info) or ignoring (service_instance_id) tapewatch_numerics_replays_total
  - record: process:tapewatch_op_errors:count
    expr: tapewatch_op_errors_total * on (job, instance) group_left (service_instance_id) topk by (job, instance)
      (1, target_info) or ignoring (service_instance_id) tapewatch_op_errors_total
  - record: process:tapewatch_pass_errors:count
    expr: tapewatch_pass_errors_total * on (job, instance) group_left (service_instance_id) topk by (job, instance)
      (1, target_info) or ignoring (service_instance_id) tapewatch_pass_errors_total
  - record: process:tapewatch_checkpoint_errors:count
    expr: tapewatch_checkpoint_errors_total * on (job, instance) group_left (service_instance_id) topk by (job,
      instance) (1, target_info) or ignoring (service_instance_id) tapewatch_checkpoint_errors_total
  - record: process:tapewatch_export_failures:count
    expr: tapewatch_export_failures_total * on (job, instance) group_left (service_instance_id) topk by (job, instance)
      (1, target_info) or ignoring (service_instance_id) tapewatch_export_failures_total
  - record: process:tapewatch_monitoring_overflows:count
    expr: tapewatch_monitoring_overflows_total * on (job, instance) group_left (service_instance_id) topk by (job,
      instance) (1, target_info) or ignoring (service_instance_id) tapewatch_monitoring_overflows_total
  - alert: TapewatchRunStalled
    expr: time() - tapewatch_train_last_progress_timestamp_seconds > 600 and tapewatch_train_running == 1
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}: model {{ $labels.model }} has completed no step for {{ $value | humanizeDuration
        }}.'
      runbook_url: docs/runbook.md#runstalled
  - alert: TapewatchLossNotFinite
    expr: count without (model) (tapewatch_train_loss * 0 != 0 or tapewatch_train_gradient_norm * 0 != 0) or sum
      without (service_instance_id) ((last_over_time(process:tapewatch_numerics_replays:count[600s]) - last_over_time(process:tapewatch_numerics_replays:count[1800s]
      offset 600s) >= 0) or last_over_time(process:tapewatch_numerics_replays:count[600s])) > 0
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}: a loss or gradient was NaN or infinite.'
      runbook_url: docs/runbook.md#lossnotfinite
  - alert: TapewatchOpErrors
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_op_errors:count[600s]) - last_over_time(process:tapewatch_op_errors:count[1800s]
      offset 600s) >= 0) or last_over_time(process:tapewatch_op_errors:count[600s])) > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: {{ $labels.op }} failed {{ $value }} time(s) with {{ $labels.code }}.'
      runbook_url: docs/runbook.md#operrors
  - alert: TapewatchSlowSteps
    expr: model:tapewatch_train_step_duration_seconds:mean > 0.1 > 2 * tapewatch_train_step_duration_seconds_sum
      / tapewatch_train_step_duration_seconds_count and tapewatch_train_running == 1
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: steps of model {{ $labels.model }} have slowed to {{ $value | humanizeDuration
        }}.'
      runbook_url: docs/runbook.md#slowsteps
  - alert: TapewatchInputBound
    expr: model:tapewatch_train_data_wait:ratio > 0.5 and tapewatch_train_running == 1
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: model {{ $labels.model }} waits for data {{ $value | humanizePercentage
        }} of the time.'
      runbook_url: docs/runbook.md#inputbound
  - alert: TapewatchStraggler
    expr: (sum without (instance, rank) (rank:tapewatch_collective_wait:ratio) - ignoring (instance, rank) group_right
      () rank:tapewatch_collective_wait:ratio) / ignoring (instance, rank) group_left () (count without (instance,
      rank) (rank:tapewatch_collective_wait:ratio) - 1 > 0) - rank:tapewatch_collective_wait:ratio > 0.25
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: rank {{ $labels.rank }} keeps its peers waiting {{ $value | humanizePercentage
        }} of the time.'
      runbook_url: docs/runbook.md#straggler
  - alert: TapewatchMemoryGrowth
    expr: min_over_time(tapewatch_tensor_live_bytes[300s]) - min_over_time(tapewatch_tensor_live_bytes[300s] offset
      300s) > 16777216
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: tensors on {{ $labels.device }} keep growing, by {{ $value | humanize1024
        }}B in 300s.'
      runbook_url: docs/runbook.md#memorygrowth
  - alert: TapewatchRetraceStorm
    expr: sum without (reason) (increase(tapewatch_function_traces_total{reason!="first_call"}[300s])) > 10 or sum
      without (reason) (increase(tapewatch_function_traces_total[300s])) > 100
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: {{ $labels.function }} was retraced {{ $value | printf "%.0f" }} times in
        300s.'
      runbook_url: docs/runbook.md#retracestorm
  - alert: TapewatchPassFailure
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_pass_errors:count[600s]) - last_over_time(process:tapewatch_pass_errors:count[1800s]
      offset 600s) >= 0) or last_over_time(process:tapewatch_pass_errors:count[600s])) > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: the pass {{ $labels.pass_name }} failed with {{ $labels.code }}.'
      runbook_url: docs/runbook.md#passfailure
  - alert: TapewatchCheckpointFailing
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_checkpoint_errors:count[600s]) -
      last_over_time(process:tapewatch_checkpoint_errors:count[1800s] offset 600s) >= 0) or last_over_time(process:tapewatch_checkpoint_errors:count[600s]))
      > 0
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}: a checkpoint failed to {{ $labels.operation }} with {{ $labels.code }}.'
      runbook_url: docs/runbook.md#checkpointfailing
  - alert: TapewatchExportFailing
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_export_failures:count[600s]) - last_over_time(process:tapewatch_export_failures:count[1800s]
      offset 600s) >= 0) or last_over_time(process:tapewatch_export_failures:count[600s])) > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: {{ $value }} {{ $labels.exporter }} export(s) failed: {{ $labels.reason
        }}.'
      runbook_url: docs/runbook.md#exportfailing
  - alert: TapewatchCardinalityOverflow
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_monitoring_overflows:count[600s])
      - last_over_time(process:tapewatch_monitoring_overflows:count[1800s] offset 600s) >= 0) or last_over_time(process:tapewatch_monitoring_overflows:count[600s]))
      > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: {{ $labels.metric }} has reached max_cells, and merges new label values.'
      runbook_url: docs/runbook.md#cardinalityoverflow
