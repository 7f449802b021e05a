{{/*
A pod template with one mesh container. It takes a dict of:
  root, component
  container     the container's own keys, as YAML
  env           its own variables, as YAML
  tlsSecret     mounted at /etc/mesh/tls, if set
  caSecret      mounted at /etc/mesh/state, if set
  spec          more keys of the pod's spec
  settings      .Values.worker or .Values.coordinator
*/}}
{{- define "mesh.pod" -}}
{{- $values := .root.Values -}}
metadata:
  labels:
    {{- include "mesh.selector" (list .root .component) | nindent 4 }}
  {{- with $values.podAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- toYaml .spec | nindent 2 }}
  automountServiceAccountToken: false
  # Kubernetes would otherwise set variables named MESH_*.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  {{- range $key, $value := dict "imagePullSecrets" $values.image.pullSecrets "nodeSelector" $values.nodeSelector "tolerations" $values.tolerations "affinity" $values.affinity }}
  {{- with $value }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  containers:
    - name: mesh
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- .container | nindent 6 }}
      env:
        - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
        - { name: HOME, value: /tmp }
        - { name: MESH_PROJECT, value: {{ quote $values.project.path }} }
        - { name: MESH_GATEWAY, value: {{ required "project.gateway must name the gateway in config.yaml" $values.project.gateway | quote }} }
        - { name: MESH_LOG_FORMAT, value: json }
        {{- .env | trim | nindent 8 }}
        {{- range .settings.env }}
        - {{ toJson . }}
        {{- end }}
      resources: {{ toJson .settings.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: tmp, mountPath: /tmp }
        {{- if $values.project.configMap }}
        - { name: project, mountPath: {{ quote $values.project.path }}, readOnly: true }
        {{- end }}
        {{- if .tlsSecret }}
        - { name: tls, mountPath: /etc/mesh/tls, readOnly: true }
        {{- end }}
        {{- if .caSecret }}
        - { name: state-ca, mountPath: /etc/mesh/state, readOnly: true }
        {{- end }}
        {{- range .settings.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - { name: tmp, emptyDir: {} }
    {{- with $values.project.configMap }}
    - { name: project, configMap: { name: {{ quote . }} } }
    {{- end }}
    {{- with .tlsSecret }}
    - { name: tls, secret: { secretName: {{ quote . }}, defaultMode: 288 } }
    {{- end }}
    {{- with .caSecret }}
    - { name: state-ca, secret: { secretName: {{ quote . }}, items: [{ key: ca.crt, path: ca.crt }] } }
    {{- end }}
    {{- range .settings.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end -}}

{{- define "mesh.identityEnv" }}
- { name: MESH_TLS_CERT, value: /etc/mesh/tls/tls.crt }
- { name: MESH_TLS_KEY, value: /etc/mesh/tls/tls.key }
{{- end -}}
