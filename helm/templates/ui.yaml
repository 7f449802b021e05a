{{- define "mesh.uiContainer" -}}
args: [ui, --host, $(POD_IP), --port, {{ quote .port }}]
ports: [{ name: ui, containerPort: {{ .port }} }]
readinessProbe: { httpGet: { path: /healthz, port: ui } }
{{- end -}}

{{- with .Values.ui }}
{{- if .enabled }}
{{- $env := printf "\n- { name: MESH_UI_TOKEN, valueFrom: { secretKeyRef: %s } }" (toJson .tokenSecret) }}
{{ include "mesh.server" (dict "root" $ "component" "ui" "port" .port "env" $env "container" (include "mesh.uiContainer" .)) }}
{{- end }}
{{- end }}
