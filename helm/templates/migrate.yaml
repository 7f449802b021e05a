apiVersion: batch/v1
kind: Job
metadata:
  {{- include "mesh.metadata" (list . "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 600
  template:
    {{- include "mesh.coordinatorPod" (dict "root" . "component" "migrate" "stateOnly" true "container" "args: [migrate]" "spec" (dict "restartPolicy" "Never")) | nindent 4 }}
