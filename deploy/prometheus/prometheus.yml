global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  # List each replica, not the load balancer: a replica's counters cover only its own workers.
  - job_name: unskew
    static_configs:
      - targets: ["unskew:3000"]
