# Copy to /etc/grafana/provisioning/dashboards/, and the dashboards to the path below.
apiVersion: 1
providers:
  - name: fedicd
    folder: fedicd
    type: file
    options:
      path: /var/lib/grafana/dashboards/fedicd
