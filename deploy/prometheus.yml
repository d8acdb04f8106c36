# On the machine with Ray's head, copy Ray's token beside this file and start Prometheus:
#
#   install -m 600 ~/.ray/auth_token deploy/auth_token
#   prometheus --config.file=deploy/prometheus.yml --web.listen-address=127.0.0.1:9090
global:
  scrape_interval: 5s

scrape_configs:
  - job_name: ray
    authorization:
      type: Bearer
      credentials_file: auth_token  # relative to this file
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
        refresh_interval: 5s
