# COUNTERPOINT_API_KEY=... GRAFANA_PASSWORD=... docker compose -f docker/compose.yaml up
name: counterpoint

services:
  counterpoint:
    image: counterpoint:cpu
    build:
      context: ..
      args: {DEVICE: cpu}
    environment:
      COUNTERPOINT_API_KEY: ${COUNTERPOINT_API_KEY:?set it to the key that clients will send}
      COUNTERPOINT_MODEL: ${COUNTERPOINT_MODEL:-HuggingFaceTB/SmolLM2-1.7B-Instruct}
      COUNTERPOINT_DEFAULT_RULE: ${COUNTERPOINT_DEFAULT_RULE:-anchored}
      HF_TOKEN:
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["home:/home/counterpoint"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s # above the server's drain
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for Grafana's admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/counterpoint.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/counterpoint.yaml:ro
      - ../helm/files/dashboard.json:/etc/grafana/dashboards/counterpoint.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  home:
  prometheus:
  grafana:
