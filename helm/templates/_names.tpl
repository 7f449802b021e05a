{{/* Short enough to leave room for a component's name and a CronJob's suffix. */}}
{{- define "mesh.name" -}}
{{- contains "mesh" .Release.Name | ternary .Release.Name (printf "%s-mesh" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{- define "mesh.workerHost" -}}
{{ include "mesh.name" . }}-workers.{{ .Release.Namespace }}.svc
{{- end -}}

{{/* These take (list $ component). */}}
{{- define "mesh.selector" -}}
app.kubernetes.io/name: mesh
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "mesh.metadata" -}}
{{- $ := first . -}}
name: {{ include "mesh.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "mesh.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end -}}
