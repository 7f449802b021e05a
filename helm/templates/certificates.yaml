{{- with .Values.tls }}
{{- if and .enabled .issuerRef }}
{{- range $component, $certificate := dict "workers" (list .workerSecret (include "mesh.workerHost" $) "server auth") "coordinators" (list .clientSecret (print (include "mesh.name" $) "-coordinator") "client auth") }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "mesh.metadata" (list $ $component) | nindent 2 }}
spec:
  secretName: {{ index $certificate 0 | quote }}
  dnsNames: [{{ index $certificate 1 | quote }}]
  usages: [digital signature, {{ index $certificate 2 }}]
  privateKey: { algorithm: ECDSA, encoding: PKCS8 }
  issuerRef: {{ toJson $.Values.tls.issuerRef }}
{{- end }}
{{- end }}
{{- end }}
