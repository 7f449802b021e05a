{{/*
The pod template of anything that uses the state. It takes a dict of root, component, container, and
optionally env, spec and `stateOnly`, for a pod that never calls a worker.
*/}}
{{- define "mesh.coordinatorPod" -}}
{{- $values := .root.Values -}}
{{- $env := print (include "mesh.stateEnv" .root) (.stateOnly | empty | ternary (include "mesh.dialEnv" .root) "") (.env | default "") -}}
{{- $tlsSecret := and $values.tls.enabled (not .stateOnly) $values.tls.clientSecret -}}
{{- $spec := merge (.spec | default dict) (dict "terminationGracePeriodSeconds" 60) -}}
{{- include "mesh.pod" (merge (dict "env" $env "spec" $spec "tlsSecret" $tlsSecret "caSecret" $values.state.caSecret "settings" $values.coordinator) (pick . "root" "component" "container")) -}}
{{- end -}}

{{- define "mesh.stateEnv" -}}
{{- $state := .Values.state -}}
{{- if or (ne $state.type "postgres") (not $state.host) -}}
{{- fail "set state.host to a Postgres server: embedded state would be lost with each pod, and its rows loaded again" -}}
{{- end -}}
{{- $prefix := printf "SQLMESH__GATEWAYS__%s__STATE_CONNECTION__" (upper .Values.project.gateway) -}}
{{- range $key, $value := pick $state "type" "host" "port" "database" "user" "sslmode" }}
- { name: {{ $prefix }}{{ upper $key }}, value: {{ quote $value }} }
{{- end }}
- { name: {{ $prefix }}PASSWORD, valueFrom: { secretKeyRef: {{ toJson $state.passwordSecret }} } }
{{- if $state.caSecret }}
- { name: {{ $prefix }}SSLROOTCERT, value: /etc/mesh/state/ca.crt }
{{- end }}
{{- end -}}

{{- define "mesh.dialEnv" }}
- { name: MESH_WORKERS, value: "{{ include "mesh.workerHost" . }}:{{ .Values.worker.port }}" }
- { name: MESH_TOKEN, valueFrom: { secretKeyRef: {{ toJson .Values.tokenSecret }} } }
- { name: MESH_LEASE_TTL, value: {{ quote .Values.leaseTtl }} }
- { name: MESH_BATCH_TIMEOUT, value: {{ quote .Values.batchTimeout }} }
{{- if .Values.webhookSecret.name }}
- { name: MESH_WEBHOOK_URL, valueFrom: { secretKeyRef: {{ toJson .Values.webhookSecret }} } }
{{- end }}
{{- if .Values.tls.enabled }}
- { name: MESH_TLS_CA, value: /etc/mesh/tls/ca.crt }
{{- if .Values.tls.mutual }}{{ include "mesh.identityEnv" . }}{{ end }}
{{- end }}
{{- end -}}

{{/* A Deployment of one coordinator that serves HTTP, with its Service. The dict also has `port`. */}}
{{- define "mesh.server" -}}
{{- $owner := list .root .component -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mesh.metadata" $owner | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "mesh.selector" $owner | nindent 6 }}
  template:
    {{- include "mesh.coordinatorPod" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "mesh.metadata" $owner | nindent 2 }}
spec:
  selector:
    {{- include "mesh.selector" $owner | nindent 4 }}
  ports:
    - { name: {{ .component }}, port: {{ .port }}, targetPort: {{ .component }} }
{{- end -}}
