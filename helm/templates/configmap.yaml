apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "counterpoint.metadata" . | nindent 2 }}
data:
  {{- range $name, $objective := .Values.objectives }}
  {{ $name }}.yaml: {{ toYaml $objective | toJson }}
  {{- end }}
  presets.yaml: {{ toYaml .Values.presets | toJson }}
