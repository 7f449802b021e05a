{{- with .Values.restatement }}
{{- if .models }}
{{- $args := list "run" $.Values.project.environment "--start" (required "restatement.start is required" .start) "--end" (required "restatement.end is required" .end) -}}
{{- range .models }}{{ $args = append $args (print "--model=" .) }}{{ end -}}
{{- with .maxConcurrency }}{{ $args = append $args (print "--max-concurrency=" .) }}{{ end -}}
{{- if .newestFirst }}{{ $args = append $args "--newest-first" }}{{ end -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "mesh.metadata" (list $ (print "restate-" (toJson $args | sha256sum | trunc 8))) | nindent 2 }}
spec:
  # A second pod would restate everything again. If this one dies, the next run finishes its job.
  backoffLimit: 0
  ttlSecondsAfterFinished: 86400
  template:
    {{- include "mesh.coordinatorPod" (dict "root" $ "component" "restate" "container" (printf "args: %s" (toJson $args)) "spec" (dict "restartPolicy" "Never")) | nindent 4 }}
{{- end }}
{{- end }}
