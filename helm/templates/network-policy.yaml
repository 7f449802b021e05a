{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $own := dict "matchLabels" (dict "app.kubernetes.io/name" "mesh" "app.kubernetes.io/instance" $.Release.Name) -}}
{{- $callers := dict "matchExpressions" (list (dict "key" "app.kubernetes.io/component" "operator" "In" "values" (list "run" "restate" "ui"))) -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mesh.metadata" (list $ "ingress") | nindent 2 }}
spec:
  podSelector: {{ toJson $own }}
  policyTypes: [Ingress]
  # A rule with no peers would admit everyone, so it is left out.
  ingress:
    {{- range $port, $peers := dict "grpc" (append .coordinators (dict "podSelector" (merge $callers $own))) "metrics" .scrapers "ui" .viewers }}
    {{- with $peers }}
    - ports: [{ port: {{ $port }} }]
      from: {{ toJson . }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
