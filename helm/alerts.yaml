# Example Prometheus rules. docs/runbook.md says what to do about each.
groups:
  - name: mesh
    rules:
      - alert: MeshBatchFailed
        expr: mesh_model_failed > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "A batch of {{ $labels.model }} has failed"
          description: Run `mesh batches --failed`, then `mesh logs ID` and `mesh retry`.
      - alert: MeshBatchUnsettled
        expr: mesh_unsettled_batches > 0
        labels: { severity: critical }
        annotations:
          summary: A step may or may not have committed
          description: Run `mesh batches --failed`, check the table, then `mesh resolve ID`.
      - alert: MeshModelLate
        expr: mesh_model_lag_seconds > 0
        for: 3h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has had intervals due for three hours"
          description: Run `mesh status` to see what it is waiting for.
      - alert: MeshJobAbandoned
        expr: mesh_abandoned_jobs > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: No coordinator is working on a job
          description: Check the CronJob, or run `mesh resume`.
      - alert: MeshTakeOvers
        expr: increase(mesh_take_overs_total[1h]) > 20
        labels: { severity: warning }
        annotations:
          summary: Coordinators keep dying or stalling
          description: Check their pods for evictions and memory limits.
      - alert: MeshEngineDown
        expr: sum(rate(mesh_worker_steps_total{outcome="engine_down"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Workers keep losing their engine
      - alert: MeshMetricsMissing
        expr: absent(mesh_backlog_batches)
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: The state cannot be read, so no other alert can fire
