{{- define "counterpoint.name" -}}
{{- ternary .Release.Name (printf "%s-counterpoint" .Release.Name) (contains "counterpoint" .Release.Name) | trunc 58 | trimSuffix "-" -}}
{{- end }}

{{- define "counterpoint.selector" -}}
app.kubernetes.io/name: counterpoint
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{- define "counterpoint.metadata" -}}
name: {{ include "counterpoint.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "counterpoint.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What picks this release's series in Prometheus. */}}
{{- define "counterpoint.series" -}}
job="{{ include "counterpoint.name" . }}",namespace="{{ .Release.Namespace }}"
{{- end }}

{{/* A setting as a variable's value. Kubernetes would expand $(NAME), and reads $$ as $. */}}
{{- define "counterpoint.envValue" -}}
{{- $text := ternary (join "," .) (ternary (toString .) (toJson .) (kindIs "string" .)) (kindIs "slice" .) -}}
{{- $text | replace "$" "$$" | quote -}}
{{- end }}

{{- define "counterpoint.apiKey" -}}
{{- if .Values.auth.disabled -}}
- {name: COUNTERPOINT_NO_AUTH, value: "true"}
{{- else -}}
- name: COUNTERPOINT_API_KEY
  valueFrom:
    secretKeyRef:
      name: {{ .Values.auth.existingSecret | default (include "counterpoint.name" .) | quote }}
      key: {{ .Values.auth.key | quote }}
{{- end -}}
{{- end }}

{{/* These two meet the restricted pod security profile. */}}
{{- define "counterpoint.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "counterpoint.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
