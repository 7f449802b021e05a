{{- define "mesh.workerContainer" -}}
args: [worker]
ports:
  - { name: grpc, containerPort: {{ .port }} }
  - { name: metrics, containerPort: {{ .metricsPort }} }
# Probes cannot speak TLS, so gRPC health is also served on the metrics port.
readinessProbe: { grpc: { port: {{ .metricsPort }} }, periodSeconds: 5 }
livenessProbe: { grpc: { port: {{ .metricsPort }}, service: liveness }, timeoutSeconds: 5, failureThreshold: 6 }
{{- with .engineSecret }}
envFrom: [{ secretRef: { name: {{ quote . }} } }]
{{- end }}
{{- end -}}

{{- define "mesh.workerEnv" -}}
- { name: MESH_LISTEN, value: "$(POD_IP):{{ .Values.worker.port }}" }
- { name: MESH_METRICS_LISTEN, value: "$(POD_IP):{{ .Values.worker.metricsPort }}" }
- { name: MESH_CAPACITY, value: {{ quote .Values.worker.capacity }} }
- { name: MESH_GRACE, value: {{ sub .Values.worker.terminationGracePeriodSeconds 2 }}s }
- { name: MESH_TOKEN, valueFrom: { secretKeyRef: {{ toJson .Values.tokenSecret }} } }
{{- if .Values.tls.enabled }}
{{- include "mesh.identityEnv" . }}
- { name: MESH_EXIT_ON_NEW_CERT, value: "true" }
{{- if .Values.tls.mutual }}
- { name: MESH_TLS_CA, value: /etc/mesh/tls/ca.crt }
{{- end }}
{{- else if .Values.tls.networkEncrypts }}
- { name: MESH_NETWORK_ENCRYPTS, value: "true" }
{{- else }}
{{- fail "workers run any SQL: keep tls.enabled, or set tls.networkEncrypts if a service mesh encrypts their traffic" }}
{{- end }}
{{- end -}}

{{- $owner := list . "workers" -}}
{{- $worker := .Values.worker -}}
{{- $spec := pick $worker "terminationGracePeriodSeconds" (empty $worker.serviceAccountName | ternary "" "serviceAccountName") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "mesh.metadata" $owner | nindent 2 }}
spec:
  {{- if not $worker.autoscaling.enabled }}
  replicas: {{ $worker.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "mesh.selector" $owner | nindent 6 }}
  template:
    {{- include "mesh.pod" (dict "root" . "component" "workers" "settings" $worker "spec" $spec "container" (include "mesh.workerContainer" $worker) "env" (include "mesh.workerEnv" .) "tlsSecret" (and .Values.tls.enabled .Values.tls.workerSecret)) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "mesh.metadata" $owner | nindent 2 }}
spec:
  # Its name resolves to every ready worker, and coordinators dial each one.
  clusterIP: None
  selector:
    {{- include "mesh.selector" $owner | nindent 4 }}
  ports:
    - { name: grpc, port: {{ $worker.port }}, targetPort: grpc }
    - { name: metrics, port: {{ $worker.metricsPort }}, targetPort: metrics }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "mesh.metadata" $owner | nindent 2 }}
spec:
  maxUnavailable: {{ $worker.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "mesh.selector" $owner | nindent 6 }}
{{- if $worker.autoscaling.enabled }}
{{- if not .Values.metrics.enabled }}{{ fail "worker.autoscaling reads the backlog, so it needs metrics.enabled" }}{{ end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "mesh.metadata" $owner | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ include "mesh.name" . }}-workers }
  minReplicas: {{ $worker.autoscaling.minReplicas }}
  maxReplicas: {{ $worker.autoscaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric:
          name: mesh_attended_backlog_batches
          selector: { matchLabels: { service: {{ include "mesh.name" . }}-metrics } }
        target: { type: AverageValue, averageValue: {{ quote $worker.autoscaling.batchesPerWorker }} }
{{- end }}
