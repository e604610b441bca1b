{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "counterpoint.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "counterpoint.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        - podSelector: # for helm test
            matchLabels:
              app.kubernetes.io/instance: {{ .Release.Name | quote }}
        {{- range .Values.networkPolicy.from | default (list (dict "podSelector" dict)) }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
