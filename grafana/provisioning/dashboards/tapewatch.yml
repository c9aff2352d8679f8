apiVersion: 1

providers:
  - name: tapewatch
    folder: tapewatch
    type: file
    options:
      path: /etc/grafana/dashboards
