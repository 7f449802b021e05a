{{- define "mesh.metricsContainer" -}}
args: [metrics, {{ quote .project.environment }}, --listen, "$(POD_IP):{{ .metrics.port }}"]
ports: [{ name: metrics, containerPort: {{ .metrics.port }} }]
readinessProbe: { tcpSocket: { port: metrics } }
{{- end -}}

{{- $metrics := .Values.metrics -}}
{{- if $metrics.enabled }}
{{ include "mesh.server" (dict "root" . "component" "metrics" "stateOnly" true "port" $metrics.port "container" (include "mesh.metricsContainer" .Values)) }}
{{- end }}
{{- if $metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "mesh.metadata" (list . "metrics") | nindent 2 }}
    {{- with $metrics.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mesh
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  endpoints: [{ port: metrics }]
{{- end }}
{{- if $metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "mesh.metadata" (list . "alerts") | nindent 2 }}
    {{- with $metrics.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
