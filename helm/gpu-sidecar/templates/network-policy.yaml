{{- if .Values.networkPolicy.enabled }}
# The API server and pods of any namespace call the services, often from a node's own address. So that port stays open.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "sidecar.metadata" (list . "ingress") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: gpu-sidecar}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 10250}]
    - ports: [{port: 9090}]
      from: {{ toJson .Values.networkPolicy.metricsFrom }}
    # The store reads the node samplers' metrics for `sidecar watch -n`.
    - ports: [{port: 9090}]
      from:
        - podSelector:
            matchLabels: {{- include "sidecar.selector" (list . "store") | nindent 14 }}
{{- end }}
