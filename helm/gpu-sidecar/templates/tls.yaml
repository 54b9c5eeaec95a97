{{- if and .Values.tls.certManager.enabled (not .Values.tls.existingSecret) }}
{{- $issuer := .Values.tls.certManager.issuerRef }}
{{- if not $issuer }}
{{- $issuer = dict "kind" "Issuer" "name" "gpu-sidecar-authority" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "sidecar.metadata" (list . "self-signed") | nindent 2 }}
spec: {selfSigned: {}}
---
# Running pods trust the authority that they started with, so it lasts long and keeps its key.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "sidecar.metadata" (list . "authority") | nindent 2 }}
spec:
  isCA: true
  commonName: gpu-sidecar
  secretName: gpu-sidecar-authority
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: gpu-sidecar-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "sidecar.metadata" (list . "authority") | nindent 2 }}
spec: {ca: {secretName: gpu-sidecar-authority}}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "sidecar.metadata" (list . "services") | nindent 2 }}
spec:
  secretName: {{ include "sidecar.tlsSecret" . }}
  dnsNames:
    {{- range list "webhook" "store" "dcgm" }}
    - gpu-sidecar-{{ . }}.{{ $.Release.Namespace }}.svc
    {{- end }}
  issuerRef: {{ toJson $issuer }}
{{- end }}
