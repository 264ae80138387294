apiVersion: 1
providers:
  - name: unskew
    type: file
    options:
      path: /etc/grafana/dashboards
