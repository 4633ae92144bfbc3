# For what `cpnet status DIR --since 1d --prometheus FILE` writes, as node_exporter's textfile collector serves it.
groups:
  - name: cpnet
    rules:
      - alert: CrowdLimitExceeded
        expr: cpnet_findings{kind="breach"} > 0
        labels: {urgency: page}
        annotations:
          summary: "{{ $labels.name }} {{ $labels.zone }} was over its limit"
      - alert: CrowdCameraFaulty
        expr: cpnet_findings{kind=~"missing|dark|blank|frozen|moved|patchy|unreliable|hard_to_judge"} > 0
        labels: {urgency: ticket}
        annotations:
          summary: "{{ $labels.name }} was {{ $labels.kind }}"
      - alert: CrowdFilesFailed
        expr: cpnet_findings{kind="failed"} > 0
        labels: {urgency: ticket}
        annotations:
          summary: "{{ $value }} files could not be counted"
      - alert: CrowdCountsStopped
        expr: cpnet_findings{kind=~"stale|no_data"} > 0
        labels: {urgency: page}
        annotations:
          summary: No new frames are being counted
      - alert: CrowdStatusStopped
        expr: absent(cpnet_status_timestamp_seconds) or time() - cpnet_status_timestamp_seconds > 26 * 3600
        labels: {urgency: page}
        annotations:
          summary: cpnet status has not run, so silence means nothing
