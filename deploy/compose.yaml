# The service, its store, Prometheus and Grafana on one host. docs/monitoring.md has the steps.
name: unskew

services:
  unskew:
    image: ${UNSKEW_IMAGE:?name the image that bentoml containerize built}
    environment:
      UNSKEW_STORE: postgresql://unskew@store/unskew
      PGPASSWORD: ${STORE_PASSWORD:?choose a password for the store}
      UNSKEW_API_KEY: ${UNSKEW_API_KEY:-}
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      store: {condition: service_healthy}
    stop_grace_period: 60s
    restart: unless-stopped

  store:
    image: postgres:15
    environment:
      POSTGRES_USER: unskew
      POSTGRES_PASSWORD: ${STORE_PASSWORD:?choose a password for the store}
    volumes: ["store:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, unskew]
      interval: 5s
      retries: 12
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:11.1.0
    environment:
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3001:3000"]
    restart: unless-stopped

volumes:
  store:
  prometheus:
  grafana:
