{{- $part := list . "analysis" }}
{{- $values := .Values.analysis }}
# A worker reads what any pod sent, so it has no rights in the cluster, and only a token for the store.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sidecar.metadata" $part | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sidecar.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{- include "sidecar.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "sidecar.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "sidecar.pod" (list . "analysis" $values) | nindent 6 }}
      containers:
        - {{ include "sidecar.container" (list . "analysis" $values.resources) | indent 10 | trim }}
          env: {{- include "sidecar.policy" . | nindent 12 }}
          volumeMounts:
            - {name: work, mountPath: /tmp}
            - {{ include "sidecar.tokenMount" . }}
            - {{ include "sidecar.tlsMount" . }}
      volumes:
        - {name: work, emptyDir: {}}
        - {{ include "sidecar.tokenVolume" . }}
        - {{ include "sidecar.authorityVolume" . }}
