apiVersion: v1
kind: Pod
metadata:
  name: {{ include "counterpoint.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "counterpoint.pod" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: request
      {{- include "counterpoint.container" . | nindent 6 }}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {memory: 128Mi}
      env:
        - {name: URL, value: "http://{{ include "counterpoint.name" . }}:{{ .Values.service.port }}"}
        {{- include "counterpoint.apiKey" . | nindent 8 }}
      command:
        - python
        - -c
        - |
          import os, httpx
          key = os.getenv("COUNTERPOINT_API_KEY", "none").split(",")[0].strip()
          body = {"messages": [{"role": "user", "content": "Hello!"}], "preference": {"helpful": 1}, "max_tokens": 8}
          url, headers = os.environ["URL"] + "/v1/chat/completions", {"Authorization": "Bearer " + key}
          reply = httpx.post(url, json=body, headers=headers, timeout=120)
          print(reply.text)
          exit("helpful" not in reply.raise_for_status().json()["steering"]["weights"])
