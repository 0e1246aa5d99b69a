apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gateway.metadata" . | nindent 2 }}
data:
  gateway.yaml: |
    {{- include "gateway.config" . | nindent 4 }}
