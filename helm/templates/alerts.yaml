{{- if .Values.monitoring.alerts }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "counterpoint.metadata" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"counterpoint\"" (include "counterpoint.series" .) | nindent 2 }}
{{- end }}
