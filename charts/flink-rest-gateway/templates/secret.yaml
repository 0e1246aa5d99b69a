{{- if not .Values.adminToken.existingSecret }}
{{- $name := include "gateway.adminSecretName" . }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gateway.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 43 | b64enc) $installed | quote }}
{{- end }}
