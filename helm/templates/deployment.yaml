{{- $gpu := gt (int .Values.gpu.count) 0 }}
{{- $claim := .Values.modelCache.existingClaim | default (ternary (include "counterpoint.name" .) "" .Values.modelCache.shared) }}
{{- $defaults := dict "device" (ternary "cuda" "cpu" $gpu) }}
{{- if $claim }}{{ $_ := set $defaults "cache-dir" "/models/counterpoint" }}{{ end }}
{{- $resources := deepCopy .Values.resources }}
{{- $tolerations := .Values.tolerations }}
{{- if $gpu }}
{{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource .Values.gpu.count)) }}
{{- $tolerations = append $tolerations (dict "key" .Values.gpu.resource "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- $fixed := dict "host" "0.0.0.0" "port" 8000 "model" .Values.model "objectives" "/etc/counterpoint" "drain-timeout" .Values.lifecycle.drainSeconds }}
{{- with .Values.revision }}{{ $_ := set $fixed "revision" . }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "counterpoint.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add .Values.lifecycle.startupSeconds 600 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels:
      {{- include "counterpoint.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "counterpoint.selector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "counterpoint.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.lifecycle.preStopSeconds .Values.lifecycle.drainSeconds 10 }}
      {{- range $field := list "runtimeClassName" "priorityClassName" "nodeSelector" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      tolerations: {{ toJson $tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "counterpoint.selector" . | nindent 14 }}
      containers:
        - name: server
          {{- include "counterpoint.container" . | nindent 10 }}
          command: [counterpoint, serve]
          env:
            {{- range $flag, $value := merge $fixed .Values.settings $defaults }}
            - name: COUNTERPOINT_{{ $flag | replace "-" "_" | upper }}
              value: {{ include "counterpoint.envValue" $value }}
            {{- end }}
            {{- include "counterpoint.apiKey" . | nindent 12 }}
            {{- with .Values.hubToken.existingSecret }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $.Values.hubToken.key }}}
            {{- end }}
            {{- if $claim }}
            - {name: HF_HUB_CACHE, value: /models}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          resources: {{ toJson $resources }}
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div (add .Values.lifecycle.startupSeconds 4) 5 }}
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          lifecycle:
            preStop:
              sleep: {seconds: {{ .Values.lifecycle.preStopSeconds }}}
          volumeMounts:
            - {name: home, mountPath: /home/counterpoint}
            # The whole folder: Kubernetes never updates a subPath mount.
            - {name: objectives, mountPath: /etc/counterpoint, readOnly: true}
            {{- if $claim }}
            - {name: models, mountPath: /models}
            {{- end }}
      volumes:
        - name: home
          emptyDir: {}
        - name: objectives
          configMap: {name: {{ include "counterpoint.name" . }}}
        {{- if $claim }}
        - name: models
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
        {{- end }}
