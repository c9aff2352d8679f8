# Written by tapewatch. To change a threshold, run `tapewatch dashboards DIR --set NAME=VALUE`.
groups:
- name: tapewatch
  rules:
  - record: process:tapewatch_process_heartbeat:age_seconds
    expr: timestamp(tapewatch_process_heartbeat_timestamp_seconds) - tapewatch_process_heartbeat_timestamp_seconds
  - record: process:tapewatch_train_last_progress:age_seconds
    expr: timestamp(tapewatch_train_last_progress_timestamp_seconds) - tapewatch_train_last_progress_timestamp_seconds
  - record: process:tapewatch_train_phase_start:age_seconds
    expr: timestamp(tapewatch_train_phase_start_timestamp_seconds) - tapewatch_train_phase_start_timestamp_seconds
  - record: process:tapewatch_train_failed_steps:count
    expr: (tapewatch_train_failed_steps_total) * on (job, instance) group_left (service_instance_id) topk by (job,
      instance) (1, target_info) or ignoring (service_instance_id) (tapewatch_train_failed_steps_total)
  - record: process:tapewatch_numerics_replays:count
    expr: (tapewatch_numerics_replays_total) * on (job, instance) group_left (service_instance_id) topk by (job,
      instance) (1, target_info) or ignoring (service_instance_id) (tapewatch_numerics_replays_total)
  - record: process:tapewatch_train_nonfinite_gradients:count
    expr: (tapewatch_train_nonfinite_gradients_total) * on (job, instance) group_left (service_instance_id) topk
      by (job, instance) (1, target_info) or ignoring (service_instance_id) (tapewatch_train_nonfinite_gradients_total)
  - record: process:tapewatch_train_loss:finite
    expr: (tapewatch_train_loss and tapewatch_train_loss * 0 == 0) * on (job, instance) group_left (service_instance_id)
      topk by (job, instance) (1, target_info) or ignoring (service_instance_id) (tapewatch_train_loss and tapewatch_train_loss
      * 0 == 0)
  - record: process:tapewatch_train_loss:lowest_mean
    expr: (last_over_time(process:tapewatch_train_loss:lowest_mean[1800s]) < avg_over_time(process:tapewatch_train_loss:finite[300s])
      unless ignoring (service_instance_id) (resets(tapewatch_train_steps_total[300s]) > 0)) or avg_over_time(process:tapewatch_train_loss:finite[300s])
  - record: model:tapewatch_train_examples:rate
    expr: rate(tapewatch_train_examples_total[300s])
  - record: model:tapewatch_train_step_duration_seconds:mean
    expr: rate(tapewatch_train_step_duration_seconds_sum[300s]) / rate(tapewatch_train_step_duration_seconds_count[300s])
  - record: process:tapewatch_train_step_duration_seconds:overall_mean
    expr: (tapewatch_train_step_duration_seconds_sum / (tapewatch_train_step_duration_seconds_count > 0)) * on (job,
      instance) group_left (service_instance_id) topk by (job, instance) (1, target_info) or ignoring (service_instance_id)
      (tapewatch_train_step_duration_seconds_sum / (tapewatch_train_step_duration_seconds_count > 0))
  - record: process:tapewatch_train_step_duration_seconds:lowest_mean
    expr: (last_over_time(process:tapewatch_train_step_duration_seconds:lowest_mean[1800s]) < process:tapewatch_train_step_duration_seconds:overall_mean
      unless ignoring (service_instance_id) (tapewatch_train_step_duration_seconds_sum < 300 or resets(tapewatch_train_step_duration_seconds_count[300s])
      > 0)) or process:tapewatch_train_step_duration_seconds:overall_mean
  - record: model:tapewatch_train_data_wait:ratio
    expr: rate(tapewatch_train_data_wait_seconds_sum[300s]) / (rate(tapewatch_train_data_wait_seconds_sum[300s])
      + rate(tapewatch_train_step_duration_seconds_sum[300s]))
  - record: rank:tapewatch_collective_wait:ratio
    expr: sum without (collective) (clamp_min(deriv(tapewatch_collective_wait_seconds_sum{rank!=""}[300s]), 0))
      * on (job, instance) group_left (tapewatch_run_name) topk by (job, instance) (1, last_over_time(target_info{tapewatch_run_name!=""}[180s]))
      or ignoring (tapewatch_run_name) sum without (collective) (clamp_min(deriv(tapewatch_collective_wait_seconds_sum{rank!=""}[300s]),
      0)) or sum without (collective) (clamp_min(deriv(tapewatch_collective_wait_seconds_sum{rank=""}[300s]), 0))
      * on (job, instance) group_left (rank, tapewatch_run_name) topk by (job, instance) (1, last_over_time(target_info{rank!=""}[180s]))
  - record: process:tapewatch_gpu_ecc_errors:count
    expr: (tapewatch_gpu_ecc_errors_total) * on (job, instance) group_left (service_instance_id) topk by (job, instance)
      (1, target_info) or ignoring (service_instance_id) (tapewatch_gpu_ecc_errors_total)
  - record: process:tapewatch_op_errors:count
    expr: (tapewatch_op_errors_total) * on (job, instance) group_left (service_instance_id) topk by (job, instance)
      (1, target_info) or ignoring (service_instance_id) (tapewatch_op_errors_total)
  - record: process:tapewatch_pass_errors:count
    expr: (tapewatch_pass_errors_total) * on (job, instance) group_left (service_instance_id) topk by (job, instance)
      (1, target_info) or ignoring (service_instance_id) (tapewatch_pass_errors_total)
  - record: process:tapewatch_checkpoint_errors:count
    expr: (tapewatch_checkpoint_errors_total) * on (job, instance) group_left (service_instance_id) topk by (job,
      instance) (1, target_info) or ignoring (service_instance_id) (tapewatch_checkpoint_errors_total)
  - record: process:tapewatch_export_failures:count
    expr: (tapewatch_export_failures_total) * on (job, instance) group_left (service_instance_id) topk by (job,
      instance) (1, target_info) or ignoring (service_instance_id) (tapewatch_export_failures_total)
  - record: process:tapewatch_monitoring_overflows:count
    expr: (tapewatch_monitoring_overflows_total) * on (job, instance) group_left (service_instance_id) topk by (job,
      instance) (1, target_info) or ignoring (service_instance_id) (tapewatch_monitoring_overflows_total)
  - alert: TapewatchRunFailed
    expr: (max_over_time(tapewatch_run_state{state=~"failed|killed"}[600s]) == 1) * on (job, instance) group_left
      (cause) topk by (job, instance) (1, label_replace(last_over_time(tapewatch_run_cause_info[600s]), "cause",
      "$1", "value", "(.*)")) or ignoring (cause) (max_over_time(tapewatch_run_state{state=~"failed|killed"}[600s])
      == 1)
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: the run {{ if eq $labels.state
        "killed" }}was killed{{ else }}failed{{ end }}{{ with $labels.cause }} ({{ . }}){{ end }}.'
      runbook_url: docs/runbook.md#runfailed
  - alert: TapewatchRunVanished
    expr: last_over_time(tapewatch_run_state{state="running"}[780s]) == 1 unless last_over_time(tapewatch_run_state{state="running"}[180s])
      or min_over_time(tapewatch_run_state{state="running"}[600s]) == 1 and on (job, instance) changes(tapewatch_run_start_timestamp_seconds[600s])
      > 0 or last_over_time(tapewatch_run_state{state="running"}[180s]) == 1 and on (job, instance) time() - last_over_time(push_time_seconds[180s])
      > 180
    for: 60s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: a run has gone without an
        ending.'
      runbook_url: docs/runbook.md#runvanished
  - alert: TapewatchProcessUnresponsive
    expr: last_over_time(process:tapewatch_process_heartbeat:age_seconds[180s]) > 120 and on (job, instance) last_over_time(tapewatch_run_state{state="running"}[180s])
      == 1
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: a {{ $labels.role }} process
        has sent no heartbeat for {{ $value | humanizeDuration }}.'
      runbook_url: docs/runbook.md#processunresponsive
  - alert: TapewatchRunStalled
    expr: last_over_time(process:tapewatch_train_last_progress:age_seconds[180s]) > 600 and last_over_time(tapewatch_train_running[180s])
      == 1 unless ignoring (rank, phase) max_over_time(tapewatch_train_phase{phase=~"evaluation|checkpoint"}[180s])
      == 1 or last_over_time(process:tapewatch_train_phase_start:age_seconds[180s]) > 7200 and last_over_time(tapewatch_train_running[180s])
      == 1 and ignoring (phase) max_over_time(tapewatch_train_phase{phase=~"evaluation|checkpoint"}[180s]) == 1
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: model {{ $labels.model }}
        has completed no step for {{ $value | humanizeDuration }}.'
      runbook_url: docs/runbook.md#runstalled
  - alert: TapewatchStepsFailing
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_train_failed_steps:count[600s]) -
      last_over_time(process:tapewatch_train_failed_steps:count[1800s] offset 600s) >= 0) or last_over_time(process:tapewatch_train_failed_steps:count[600s]))
      > 0 or sum without (service_instance_id) ((last_over_time(tapewatch_train_failed_steps_total[600s]) - last_over_time(tapewatch_train_failed_steps_total[1800s]
      offset 600s) >= 0) or last_over_time(tapewatch_train_failed_steps_total[600s])) > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: {{ $value }} step(s) of model
        {{ $labels.model }} failed.'
      runbook_url: docs/runbook.md#stepsfailing
  - alert: TapewatchLossNotFinite
    expr: count without (model) (last_over_time(tapewatch_train_loss[180s]) * 0 != 0 or last_over_time(tapewatch_train_gradient_norm[180s])
      * 0 != 0) or sum without (service_instance_id) ((last_over_time(process:tapewatch_numerics_replays:count[600s])
      - last_over_time(process:tapewatch_numerics_replays:count[1800s] offset 600s) >= 0) or last_over_time(process:tapewatch_numerics_replays:count[600s]))
      > 0 or sum without (service_instance_id) ((last_over_time(tapewatch_numerics_replays_total[600s]) - last_over_time(tapewatch_numerics_replays_total[1800s]
      offset 600s) >= 0) or last_over_time(tapewatch_numerics_replays_total[600s])) > 0
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: a loss or gradient was NaN
        or infinite.'
      runbook_url: docs/runbook.md#lossnotfinite
  - alert: TapewatchGradientsNotFinite
    expr: sum without (group) (sum without (service_instance_id) ((last_over_time(process:tapewatch_train_nonfinite_gradients:count[600s])
      - last_over_time(process:tapewatch_train_nonfinite_gradients:count[1800s] offset 600s) >= 0) or last_over_time(process:tapewatch_train_nonfinite_gradients:count[600s]))
      > 0 or sum without (service_instance_id) ((last_over_time(tapewatch_train_nonfinite_gradients_total[600s])
      - last_over_time(tapewatch_train_nonfinite_gradients_total[1800s] offset 600s) >= 0) or last_over_time(tapewatch_train_nonfinite_gradients_total[600s]))
      > 0)
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: gradients of model {{ $labels.model
        }} held NaN or infinity.'
      runbook_url: docs/runbook.md#gradientsnotfinite
  - alert: TapewatchLossDiverged
    expr: min_over_time(tapewatch_train_loss[300s]) > max without (service_instance_id) (last_over_time(process:tapewatch_train_loss:lowest_mean[180s]))
      + clamp_min((2 - 1) * abs(max without (service_instance_id) (last_over_time(process:tapewatch_train_loss:lowest_mean[180s]))),
      0.1) and last_over_time(tapewatch_train_loss[180s]) * 0 == 0 and increase(tapewatch_train_steps_total[300s])
      > 0
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: the loss of model {{ $labels.model
        }} has risen to {{ $value | printf "%.3g" }}, and stays there.'
      runbook_url: docs/runbook.md#lossdiverged
  - alert: TapewatchLayerGradients
    expr: (label_replace(max_over_time(tapewatch_layer_gradient_norm[300s]) < ignoring (layer) group_left max without
      (layer) (min_over_time(tapewatch_layer_gradient_norm[300s])) / 100000000, "trend", "vanish", "", "") or label_replace(min_over_time(tapewatch_layer_gradient_norm[300s])
      > 1000 * clamp_min(last_over_time(tapewatch_layer_weight_norm[180s]), 1) and min_over_time(tapewatch_layer_gradient_norm[300s])
      > ignoring (layer) group_left quantile without (layer) (0.5, max_over_time(tapewatch_layer_gradient_norm[300s])),
      "trend", "explode", "", "")) and on (job, instance, rank) last_over_time(tapewatch_train_running[180s]) ==
      1
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: gradients {{ $labels.trend
        }} in layer {{ $labels.layer }} of {{ $labels.root }}.'
      runbook_url: docs/runbook.md#layergradients
  - alert: TapewatchSlowSteps
    expr: model:tapewatch_train_step_duration_seconds:mean > 0.1 > 2 * max without (service_instance_id) (last_over_time(process:tapewatch_train_step_duration_seconds:lowest_mean[180s]))
      and last_over_time(tapewatch_train_running[180s]) == 1
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: steps of model {{ $labels.model
        }} have slowed to {{ $value | humanizeDuration }}.'
      runbook_url: docs/runbook.md#slowsteps
  - alert: TapewatchInputBound
    expr: model:tapewatch_train_data_wait:ratio > 0.5 and last_over_time(tapewatch_train_running[180s]) == 1
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: model {{ $labels.model }}
        waits for data {{ $value | humanizePercentage }} of the time.'
      runbook_url: docs/runbook.md#inputbound
  - alert: TapewatchStraggler
    expr: (sum without (instance, rank) (rank:tapewatch_collective_wait:ratio) - ignoring (instance, rank) group_right
      () rank:tapewatch_collective_wait:ratio) / ignoring (instance, rank) group_left () (count without (instance,
      rank) (rank:tapewatch_collective_wait:ratio) - 1 > 0) - rank:tapewatch_collective_wait:ratio > 0.25 unless
      ignoring (instance, rank) count without (instance) (rank:tapewatch_collective_wait:ratio) > 1 or (sum without
      (rank) (rank:tapewatch_collective_wait:ratio) - ignoring (rank) group_right () rank:tapewatch_collective_wait:ratio)
      / ignoring (rank) group_left () (count without (rank) (rank:tapewatch_collective_wait:ratio) - 1 > 0) - rank:tapewatch_collective_wait:ratio
      > 0.25 and ignoring (instance, rank) count without (instance) (rank:tapewatch_collective_wait:ratio) > 1
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}: rank {{ $labels.rank }} keeps its peers waiting {{ $value | humanizePercentage
        }} of the time.'
      runbook_url: docs/runbook.md#straggler
  - alert: TapewatchRetraceStorm
    expr: sum without (reason) (increase(tapewatch_function_traces_total{reason!="first_call"}[300s])) > 10 or sum
      without (reason) (increase(tapewatch_function_traces_total[300s])) > 100
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: {{ $labels.function }} was
        retraced {{ $value | printf "%.0f" }} times in 300s.'
      runbook_url: docs/runbook.md#retracestorm
  - alert: TapewatchMemoryGrowth
    expr: min_over_time(tapewatch_tensor_live_bytes[300s]) - min_over_time(tapewatch_tensor_live_bytes[300s] offset
      300s) > 16777216
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: tensors on {{ $labels.device
        }} keep growing, by {{ $value | humanize1024 }}B in 300s.'
      runbook_url: docs/runbook.md#memorygrowth
  - alert: TapewatchResidentMemoryGrowth
    expr: min_over_time(tapewatch_process_resident_memory_bytes[300s]) - min_over_time(tapewatch_process_resident_memory_bytes[300s]
      offset 300s) > 67108864 unless on (job, instance) max by (job, instance) (max_over_time(tapewatch_train_steps_total[300s]))
      == 0
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: the {{ $labels.role }} processes''
        resident memory keeps growing, by {{ $value | humanize1024 }}B in 300s.'
      runbook_url: docs/runbook.md#residentmemorygrowth
  - alert: TapewatchGpuIdle
    expr: avg_over_time(tapewatch_gpu_utilization[300s]) < 0.1 and on (job, instance) last_over_time(tapewatch_train_running[180s])
      == 1 unless on (job, instance) max_over_time(tapewatch_train_phase{phase=~"evaluation|checkpoint"}[180s])
      == 1
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: GPU {{ $labels.gpu }} works
        only {{ $value | humanizePercentage }} of the time.'
      runbook_url: docs/runbook.md#gpuidle
  - alert: TapewatchGpuThrottled
    expr: avg_over_time(tapewatch_gpu_throttled{reason=~"thermal|power_brake|hardware"}[300s]) > 0.25
    for: 600s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: GPU {{ $labels.gpu }} is slowed
        ({{ $labels.reason }}) {{ $value | humanizePercentage }} of the time.'
      runbook_url: docs/runbook.md#gputhrottled
  - alert: TapewatchGpuFailing
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_gpu_ecc_errors:count{kind="uncorrected"}[600s])
      - last_over_time(process:tapewatch_gpu_ecc_errors:count{kind="uncorrected"}[1800s] offset 600s) >= 0) or last_over_time(process:tapewatch_gpu_ecc_errors:count{kind="uncorrected"}[600s]))
      > 0 or sum without (service_instance_id) ((last_over_time(tapewatch_gpu_ecc_errors_total{kind="uncorrected"}[600s])
      - last_over_time(tapewatch_gpu_ecc_errors_total{kind="uncorrected"}[1800s] offset 600s) >= 0) or last_over_time(tapewatch_gpu_ecc_errors_total{kind="uncorrected"}[600s]))
      > 0 or max_over_time(tapewatch_gpu_lost[600s]) == 1
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: GPU {{ $labels.gpu }} {{ if
        $labels.kind }}had an uncorrected memory error{{ else }}is lost{{ end }}.'
      runbook_url: docs/runbook.md#gpufailing
  - alert: TapewatchOpErrors
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_op_errors:count[600s]) - last_over_time(process:tapewatch_op_errors:count[1800s]
      offset 600s) >= 0) or last_over_time(process:tapewatch_op_errors:count[600s])) > 0 or sum without (service_instance_id)
      ((last_over_time(tapewatch_op_errors_total[600s]) - last_over_time(tapewatch_op_errors_total[1800s] offset
      600s) >= 0) or last_over_time(tapewatch_op_errors_total[600s])) > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: {{ $labels.op }} failed {{
        $value }} time(s) with {{ $labels.code }}.'
      runbook_url: docs/runbook.md#operrors
  - alert: TapewatchPassFailure
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_pass_errors:count[600s]) - last_over_time(process:tapewatch_pass_errors:count[1800s]
      offset 600s) >= 0) or last_over_time(process:tapewatch_pass_errors:count[600s])) > 0 or sum without (service_instance_id)
      ((last_over_time(tapewatch_pass_errors_total[600s]) - last_over_time(tapewatch_pass_errors_total[1800s] offset
      600s) >= 0) or last_over_time(tapewatch_pass_errors_total[600s])) > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: the pass {{ $labels.pass_name
        }} failed with {{ $labels.code }}.'
      runbook_url: docs/runbook.md#passfailure
  - alert: TapewatchCheckpointFailing
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_checkpoint_errors:count[600s]) -
      last_over_time(process:tapewatch_checkpoint_errors:count[1800s] offset 600s) >= 0) or last_over_time(process:tapewatch_checkpoint_errors:count[600s]))
      > 0 or sum without (service_instance_id) ((last_over_time(tapewatch_checkpoint_errors_total[600s]) - last_over_time(tapewatch_checkpoint_errors_total[1800s]
      offset 600s) >= 0) or last_over_time(tapewatch_checkpoint_errors_total[600s])) > 0
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: a checkpoint failed to {{
        $labels.operation }} with {{ $labels.code }}.'
      runbook_url: docs/runbook.md#checkpointfailing
  - alert: TapewatchExportFailing
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_export_failures:count[600s]) - last_over_time(process:tapewatch_export_failures:count[1800s]
      offset 600s) >= 0) or last_over_time(process:tapewatch_export_failures:count[600s])) > 0 or sum without (service_instance_id)
      ((last_over_time(tapewatch_export_failures_total[600s]) - last_over_time(tapewatch_export_failures_total[1800s]
      offset 600s) >= 0) or last_over_time(tapewatch_export_failures_total[600s])) > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: {{ $value }} {{ $labels.exporter
        }} export(s) failed: {{ $labels.reason }}.'
      runbook_url: docs/runbook.md#exportfailing
  - alert: TapewatchCardinalityOverflow
    expr: sum without (service_instance_id) ((last_over_time(process:tapewatch_monitoring_overflows:count[600s])
      - last_over_time(process:tapewatch_monitoring_overflows:count[1800s] offset 600s) >= 0) or last_over_time(process:tapewatch_monitoring_overflows:count[600s]))
      > 0 or sum without (service_instance_id) ((last_over_time(tapewatch_monitoring_overflows_total[600s]) - last_over_time(tapewatch_monitoring_overflows_total[1800s]
      offset 600s) >= 0) or last_over_time(tapewatch_monitoring_overflows_total[600s])) > 0
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.instance }}{{ with $labels.rank }}, rank {{ . }}{{ end }}: {{ $labels.metric }} has reached
        max_cells, and merges new label values.'
      runbook_url: docs/runbook.md#cardinalityoverflow
