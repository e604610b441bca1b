{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "counterpoint.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    grafana_dashboard: "1"
data:
  counterpoint.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
