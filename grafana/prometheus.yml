global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - rules/tapewatch.yml

scrape_configs:
  - job_name: tapewatch
    static_configs:
      - targets: ["127.0.0.1:9464"]

  # For runs that push. Without honor_labels, every run and rank would get the gateway's own job and instance.
  - job_name: pushgateway
    honor_labels: true
    static_configs:
      - targets: ["127.0.0.1:9091"]
