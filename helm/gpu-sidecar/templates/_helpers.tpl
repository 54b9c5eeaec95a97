{{/* Names are fixed, since a cluster has one of each label and the command line must find the store. */}}

{{- define "sidecar.image" -}}
{{ required "Set image.repository: build the image with images/build, and push it." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* These take (list $ PART). */}}
{{- define "sidecar.selector" -}}
app.kubernetes.io/name: gpu-sidecar
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "sidecar.named" -}}
{{- $root := index . 0 -}}
name: gpu-sidecar-{{ index . 1 }}
labels:
  {{- include "sidecar.selector" . | nindent 2 }}
  app.kubernetes.io/instance: {{ $root.Release.Name }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "sidecar.metadata" -}}
{{ include "sidecar.named" . }}
namespace: {{ (index . 0).Release.Namespace }}
{{- end }}

{{- define "sidecar.subject" -}}
- {kind: ServiceAccount, name: gpu-sidecar-{{ index . 1 }}, namespace: {{ (index . 0).Release.Namespace | quote }}}
{{- end }}

{{- define "sidecar.service" -}}
apiVersion: v1
kind: Service
metadata: {{- include "sidecar.metadata" . | nindent 2 }}
spec:
  selector: {{- include "sidecar.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
{{- end }}

{{- define "sidecar.podMetadata" -}}
{{- $root := index . 0 -}}
labels:
  {{- include "sidecar.selector" . | nindent 2 }}
  gpu-sidecar/profile: "off"
  {{- range $key, $value := omit ($root.Values.podLabels | default dict) "gpu-sidecar/profile" "app.kubernetes.io/name" "app.kubernetes.io/component" }}
  {{ quote $key }}: {{ quote $value }}
  {{- end }}
annotations:
  checksum/tls: {{ toJson $root.Values.tls | sha256sum }}
  {{- if eq (index . 1) "webhook" }}
  cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
  {{- end }}
  {{- if and $root.Values.metrics.scrape (ne (index . 1) "analysis") }}
  prometheus.io/scrape: "true"
  prometheus.io/port: "9090"
  {{- end }}
{{- end }}

{{/* This makes a role and its binding. It takes a dict of root, part, rules, and perhaps namespace and annotations. */}}
{{- define "sidecar.rights" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") }}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  {{- include "sidecar.named" (list $.root ($.name | default $.part)) | nindent 2 }}
  {{- with $.namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  {{- with $.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: gpu-sidecar-{{ $.name | default $.part }}}
subjects: {{- $.subjects | default (include "sidecar.subject" (list $.root $.part)) | nindent 2 }}
{{- else }}
rules: {{- $.rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* It takes (list $ ACCOUNT VALUES). */}}
{{- define "sidecar.pod" -}}
{{- $values := index . 2 -}}
serviceAccountName: gpu-sidecar-{{ index . 1 }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with $values.fsGroup }}
  fsGroup: {{ int . }}
  fsGroupChangePolicy: OnRootMismatch
  {{- end }}
nodeSelector: {{ toJson ($values.nodeSelector | default dict) }}
tolerations: {{ toJson ($values.tolerations | default list) }}
affinity: {{ toJson ($values.affinity | default dict) }}
{{- with (index . 0).Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- /* The webhook's pod also pulls the image that workloads get. */}}
{{- $workloads := ternary (index . 0).Values.workload.pullSecrets list (eq (index . 1) "webhook") }}
{{- with concat ((index . 0).Values.image.pullSecrets | default list) ($workloads | default list) | uniq }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* It takes (list $ ROLE RESOURCES). */}}
{{- define "sidecar.container" -}}
name: {{ index . 1 }}
image: {{ include "sidecar.image" (index . 0) | quote }}
imagePullPolicy: {{ (index . 0).Values.image.pullPolicy }}
args: [controller, {{ index . 1 }}]
resources: {{ toJson (index . 2) }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "sidecar.server" -}}
ports:
  - {name: https, containerPort: 10250}
  - {name: metrics, containerPort: 9090}
startupProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 1, failureThreshold: 300}
readinessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 5, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: https, scheme: HTTPS}, periodSeconds: 20, timeoutSeconds: 10}
{{- end }}

{{- define "sidecar.tlsMount" -}}
{name: tls, mountPath: /etc/gpu-sidecar/tls, readOnly: true}
{{- end }}

{{/* Unless the values name another source, the webhook makes this Secret. So the chart renders no key. */}}
{{- define "sidecar.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (ternary "gpu-sidecar-issued-tls" "gpu-sidecar-tls" .Values.tls.certManager.enabled) }}
{{- end }}

{{- define "sidecar.tlsVolume" -}}
{name: tls, secret: {secretName: {{ include "sidecar.tlsSecret" . | quote }}}}
{{- end }}

{{/* A client of the services gets only the authority, and never the key. */}}
{{- define "sidecar.authorityVolume" -}}
{{- if .Values.tls.existingSecret -}}
{name: tls, emptyDir: {}}
{{- else -}}
{name: tls, secret: {secretName: {{ include "sidecar.tlsSecret" . | quote }}, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}
{{- end }}

{{- define "sidecar.tokenMount" -}}
{name: token, mountPath: /var/run/secrets/gpu-sidecar, readOnly: true}
{{- end }}

{{- define "sidecar.tokenVolume" -}}
{name: token, projected: {defaultMode: 0444, sources: [{serviceAccountToken: {audience: gpu-sidecar-store, path: gpu-sidecar-store, expirationSeconds: 3600}}]}}
{{- end }}

{{/* sidecar/capture/targets/pod/policy.py reads this. A $ is doubled for the kubelet. */}}
{{- define "sidecar.policy" -}}
{{- $policy := deepCopy .Values.workload }}
{{- $_ := merge $policy (dict "image" (include "sidecar.image" .) "pullPolicy" .Values.image.pullPolicy) }}
{{- $_ := set $policy "profiles" .Values.profiles }}
{{- if .Values.tls.existingSecret }}
  {{- $_ := set $policy "authority" (required "Give tls.authority with tls.existingSecret." .Values.tls.authority) }}
{{- end }}
{{- $_ := set $policy "needsPullSecret" (not (empty (or .Values.image.pullSecrets .Values.workload.pullSecrets))) }}
{{- $_ := set $policy "holder" (printf "https://gpu-sidecar-webhook.%s.svc" .Release.Namespace) }}
{{- $_ := set $policy "store" (printf "https://gpu-sidecar-store.%s.svc" .Release.Namespace) }}
{{- if .Values.node.enabled }}
  {{- $_ := set $policy "queue" (printf "http://gpu-sidecar-node.%s.svc" .Release.Namespace) }}
{{- end }}
{{- if .Values.dcgm.enabled }}
  {{- $_ := set $policy "dcgm" (printf "https://gpu-sidecar-dcgm.%s.svc" .Release.Namespace) }}
  {{- $_ := set $policy "dcgmNamespaces" .Values.dcgm.namespaces }}
{{- end -}}
- {name: GPU_SIDECAR_POLICY, value: {{ toJson $policy | replace "$" "$$" | toJson }}}
{{- end }}

{{- define "sidecar.hook" -}}
helm.sh/hook: {{ . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
