{{- if not (or .Values.auth.disabled .Values.auth.existingSecret) }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "counterpoint.name" .) | dig "data" .Values.auth.key "" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "counterpoint.metadata" . | nindent 2 }}
data:
  {{ .Values.auth.key | quote }}: {{ $kept | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
