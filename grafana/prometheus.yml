global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - rules/tapewatch.yml

scrape_configs:
  - job_name: tapewatch
    static_configs:
      - targets: ["127.0.0.1:9464"]
