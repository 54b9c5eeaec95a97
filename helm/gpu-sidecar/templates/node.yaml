{{- if .Values.node.enabled }}
{{- $part := list . "node" }}
{{- $node := .Values.node }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sidecar.metadata" $part | nindent 2 }}
{{- include "sidecar.rights" (dict "root" . "part" "node" "rules" `
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}`) }}
{{- include "sidecar.rights" (dict "root" . "part" "store" "name" "store-finds-samplers" "namespace" .Release.Namespace "rules" `
- {apiGroups: [""], resources: [pods], verbs: [list]}`) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "sidecar.metadata" $part | nindent 2 }}
spec:
  selector: {{- include "sidecar.selector" $part | nindent 4 }}
  internalTrafficPolicy: Local  # A pod reaches only its own node's queue.
  ports:
    - {name: queue, port: 80, targetPort: queue}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "sidecar.metadata" $part | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sidecar.selector" $part | nindent 6 }}
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  template:
    metadata:
      {{- include "sidecar.podMetadata" $part | nindent 6 }}
        {{- if $node.nri }}
        nvidia.cdi.k8s.io/container.node: management.nvidia.com/gpu=all
        {{- end }}
        {{- range $key, $value := $node.podAnnotations }}
        {{ quote $key }}: {{ quote $value }}
        {{- end }}
    spec:
      {{- include "sidecar.pod" (list . "node" $node) | nindent 6 }}
      {{- with and (not $node.nri) $node.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      hostPID: {{ $node.counters }}  # This shows whether DCGM runs on the node.
      containers:
        - name: node
          image: {{ include "sidecar.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [controller, node]
          resources: {{ toJson $node.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            # The kubelet's socket is root's.
            runAsUser: 0
            runAsNonRoot: false
            readOnlyRootFilesystem: true
            privileged: {{ $node.privileged }}
            allowPrivilegeEscalation: {{ or $node.privileged $node.counters }}
            capabilities: {drop: [ALL]{{ if $node.counters }}, add: [SYS_ADMIN]{{ end }}}
          ports:
            - {name: queue, containerPort: 10250}
            - {name: metrics, containerPort: 9090}
          startupProbe: {httpGet: {path: /healthz, port: queue}, periodSeconds: 1, failureThreshold: 300}
          livenessProbe: {httpGet: {path: /healthz, port: queue}, periodSeconds: 20, timeoutSeconds: 10}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: GPU_SIDECAR_COUNTERS, value: {{ quote $node.counters }}}
            # It sees every GPU, and takes none from the pods.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            {{- if $node.driverFolder }}
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            {{- end }}
          volumeMounts:
            - {name: work, mountPath: /tmp}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if $node.driverFolder }}
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
            {{- end }}
      volumes:
        - {name: work, emptyDir: {}}
        - {name: pod-resources, hostPath: {path: {{ printf "%s/pod-resources" $node.kubeletFolder | quote }}, type: Directory}}
        {{- with $node.driverFolder }}
        - {name: driver, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
{{- end }}
