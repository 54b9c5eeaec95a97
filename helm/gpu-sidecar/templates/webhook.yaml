{{- $part := list . "webhook" }}
{{- $_ := required "The values lack some of this chart's defaults. Upgrade with --reset-then-reuse-values, and not --reuse-values." .Values.tls.certManager }}
{{- $makesCertificate := not (or .Values.tls.existingSecret .Values.tls.certManager.enabled) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sidecar.metadata" $part | nindent 2 }}
{{- include "sidecar.rights" (dict "root" . "part" "webhook" "rules" `
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list, watch]}
- {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
- {apiGroups: [ray.io], resources: [rayclusters], verbs: [get]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [gpu-sidecar-stand-in], verbs: [update]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [gpu-sidecar-webhook], verbs: [get, patch]}`) }}
{{- if $makesCertificate }}
{{- include "sidecar.rights" (dict "root" . "part" "webhook" "name" "certificate" "namespace" .Release.Namespace "rules" `
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [gpu-sidecar-tls], verbs: [get]}`) }}
{{- end }}
{{- with .Values.workload.pullSecrets }}
{{- include "sidecar.rights" (dict "root" $ "part" "webhook" "name" "pull-secrets" "rules" (printf `
- {apiGroups: [""], resources: [secrets], resourceNames: %s, verbs: [get]}` (toJson .))) }}
{{- end }}
---
{{ include "sidecar.service" $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sidecar.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  selector:
    matchLabels: {{- include "sidecar.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "sidecar.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "sidecar.pod" (list . "webhook" .Values.webhook) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sidecar.selector" $part | nindent 14 }}
      # A replica that holds bundles waits this long for the store or another replica. Any other ends at once.
      terminationGracePeriodSeconds: 600
      {{- with .Values.workload.live.image }}
      # A replica starts only once it has run this image. So a wrong name never reaches a workload's pod.
      initContainers:
        - name: live-image
          image: {{ quote . }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [test, -d, /opt/gpu-sidecar/kit]
          resources: {{ toJson $.Values.webhook.resources }}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      {{- end }}
      containers:
        - {{ include "sidecar.container" (list . "webhook" .Values.webhook.resources) | indent 10 | trim }}
          {{- include "sidecar.server" . | nindent 10 }}
          env:
            {{- include "sidecar.policy" . | nindent 12 }}
            - {name: GPU_SIDECAR_MAKES_CERTIFICATE, value: {{ quote $makesCertificate }}}
          # It answers until the Service has stopped sending to it.
          lifecycle: {preStop: {exec: {command: [sh, -c, "sleep 3; touch /tmp/ending"]}}}
          volumeMounts:
            - {name: tls, mountPath: /etc/gpu-sidecar/tls}
            - {name: work, mountPath: /tmp}
            - {{ include "sidecar.tokenMount" . }}
      volumes:
        - {{ ternary "{name: tls, emptyDir: {medium: Memory}}" (include "sidecar.tlsVolume" .) $makesCertificate }}
        - {name: work, emptyDir: {}}
        - {{ include "sidecar.tokenVolume" . }}
{{- if gt (int .Values.webhook.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sidecar.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sidecar.selector" $part | nindent 6 }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "sidecar.named" $part | nindent 2 }}
# The API server sends only pods that have the label, or whose namespace has it.
webhooks:
  {{- range $by := list "pod" "namespace" }}
  - name: {{ $by }}.gpu-sidecar.internal
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded  # another webhook may add the GPU
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    clientConfig:
      {{- /* The webhook sets this. An upgrade keeps it, so that no pod is missed meanwhile. */}}
      {{- with (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "gpu-sidecar-webhook").webhooks }}
      {{- with (first .).clientConfig.caBundle }}
      caBundle: {{ . }}
      {{- end }}
      {{- end }}
      service: {name: gpu-sidecar-webhook, namespace: {{ quote $.Release.Namespace }}, path: /mutate}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: not-a-mirror
        expression: '!has(object.metadata.annotations) || !("kubernetes.io/config.mirror" in object.metadata.annotations)'
      - name: not-our-own-dry-run
        expression: request.userInfo.username != "system:serviceaccount:{{ $.Release.Namespace }}:gpu-sidecar-webhook"
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ append $.Values.webhook.excludedNamespaces "kube-node-lease" | toJson }}}
        {{- if eq $by "namespace" }}
        - {key: gpu-sidecar/profile, operator: Exists}
        - {key: gpu-sidecar/profile, operator: NotIn, values: ["off"]}
        {{- end }}
    objectSelector:
      matchExpressions:
        {{- if eq $by "namespace" }}
        - {key: gpu-sidecar/profile, operator: DoesNotExist}
        {{- else }}
        - {key: gpu-sidecar/profile, operator: Exists}
        - {key: gpu-sidecar/profile, operator: NotIn, values: ["off"]}
        {{- end }}
  {{- end }}
