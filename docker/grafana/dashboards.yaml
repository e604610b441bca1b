apiVersion: 1
providers:
  - name: counterpoint
    options: {path: /etc/grafana/dashboards}
