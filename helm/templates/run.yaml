{{- if .Values.run.enabled }}
{{- $args := list "run" .Values.project.environment "--max-duration" .Values.run.maxDuration -}}
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "mesh.metadata" (list . "run") | nindent 2 }}
spec:
  schedule: {{ quote .Values.run.schedule }}
  timeZone: Etc/UTC
  # Runs that overlap share the work, and a long one must not hold up fresh data.
  concurrencyPolicy: Allow
  startingDeadlineSeconds: 600
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ int .Values.run.activeDeadlineSeconds }}
      # The next run is the retry.
      backoffLimit: 0
      template:
        {{- include "mesh.coordinatorPod" (dict "root" . "component" "run" "container" (printf "args: %s" (toJson $args)) "spec" (dict "restartPolicy" "Never")) | nindent 8 }}
{{- end }}
