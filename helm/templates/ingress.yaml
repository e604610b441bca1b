{{- if .Values.ingress.enabled }}
{{- $streaming := dict }}
{{- range $name, $value := dict "proxy-buffering" "off" "proxy-read-timeout" "600" "proxy-body-size" "4m" "proxy-next-upstream" "error http_503 non_idempotent" }}
{{- $_ := set $streaming (printf "nginx.ingress.kubernetes.io/%s" $name) $value }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "counterpoint.metadata" . | nindent 2 }}
  annotations: {{ merge (deepCopy .Values.ingress.annotations) $streaming | toJson }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {secretName: {{ quote . }}, hosts: [{{ quote $.Values.ingress.host }}]}
  {{- end }}
  rules:
    - host: {{ required "ingress.host is needed" .Values.ingress.host | quote }}
      http:
        # The API and the playground only: /metrics needs no key.
        paths:
          {{- range $path, $type := dict "/v1" "Prefix" "/" "Exact" }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend:
              service: {name: {{ include "counterpoint.name" $ }}, port: {name: http}}
          {{- end }}
{{- end }}
