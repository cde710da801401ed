# Copy to /etc/grafana/provisioning/datasources/. The dashboards find it by its uid.
apiVersion: 1
datasources:
  - name: fedicd
    uid: fedicd-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9849
    jsonData:
      timeInterval: 5s
