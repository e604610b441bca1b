{{- if .Values.keda.enabled }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "counterpoint.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "counterpoint.name" . }}}
  minReplicaCount: {{ .Values.keda.minReplicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ .Values.keda.scaleDownSeconds }}
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "keda.prometheusUrl is needed" .Values.keda.prometheusUrl | quote }}
        query: sum(avg_over_time(counterpoint_num_requests_waiting{ {{- include "counterpoint.series" . -}} }[1m]))
        threshold: {{ .Values.keda.waitingPerReplica | toJson | quote }}
{{- end }}
