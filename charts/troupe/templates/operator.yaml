{{- if .Values.operator.enabled }}
{{- $name := include "troupe.name" . }}
{{- $values := .Values.operator }}
{{- $listens := include "troupe.hasListener" . }}
{{- $hooks := (.Values.webhooks).enabled }}
apiVersion: apps/v1
kind: Deployment
{{ include "troupe.metadata" (list (print $name "-operator") . "operator") }}
spec:
  replicas: {{ $values.replicas }}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "troupe.selector" (list . "operator") | nindent 6 }}
  template:
    {{- include "troupe.podMetadata" (list . $values "operator") | nindent 4 }}
    spec:
      {{- include "troupe.podSpec" (list . $values) | nindent 6 }}
      serviceAccountName: {{ $name }}-operator
      containers:
        - name: operator
          {{- include "troupe.image" .Values.image | nindent 10 }}
          command: [troupe-operator]
          env:
            {{- include "troupe.ledgerEnv" . | nindent 12 }}
            - {name: RTE_QUEUE_MINUTES, value: {{ $values.queueMinutes | quote }}}
            - {name: WATCH_NAMESPACES, value: {{ include "troupe.namespaces" . | fromJsonArray | join "," | quote }}}
            {{- with include "troupe.ledgerSize" . }}
            - {name: LEDGER_SIZE, value: {{ quote . }}}
            {{- end }}
            - {name: LOG_SERVICE, value: {{ $name }}-logs}
            {{- if $listens }}
            - {name: TLS_CERT_FILE, value: /tls/tls.crt}
            - {name: TLS_KEY_FILE, value: /tls/tls.key}
            - {name: ALLOW_JOINING, value: {{ quote .Values.sockets.joining }}}
            {{- end }}
            {{- if $hooks }}
            - {name: WEBHOOK_PORT, value: "8002"}
            {{- end }}
            {{- with (.Values.console).url }}
            - {name: CONSOLE_URL, value: {{ quote . }}}
            {{- end }}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: logs, containerPort: 8001}
            {{- if $hooks }}
            - {name: webhooks, containerPort: 8002}
            {{- end }}
            {{- if $listens }}
            - {name: sockets, containerPort: 8443}
            {{- end }}
          {{- include "troupe.probes" . | nindent 10 }}
          {{- include "troupe.restricted" . | nindent 10 }}
          resources: {{ toJson $values.resources }}
          {{- with concat ($values.volumeMounts | default list) (ternary (list (dict "name" "tls" "mountPath" "/tls" "readOnly" true)) list (eq $listens "true")) }}
          volumeMounts: {{ toJson . }}
          {{- end }}
      {{- with concat ($values.volumes | default list) (ternary (list (dict "name" "tls" "secret" (dict "secretName" (include "troupe.listenerSecret" .)))) list (eq $listens "true")) }}
      volumes: {{ toJson . }}
      {{- end }}
---
apiVersion: v1
kind: Service
{{ include "troupe.metadata" (list (print $name "-operator") . "operator") }}
spec:
  selector: {{- include "troupe.selector" (list . "operator") | nindent 4 }}
  ports: [{name: http, port: 8000, targetPort: http}]
---
# Every user may reach this Service through the API server's proxy, so it has no other port.
apiVersion: v1
kind: Service
{{ include "troupe.metadata" (list (print $name "-logs") . "operator") }}
spec:
  selector: {{- include "troupe.selector" (list . "operator") | nindent 4 }}
  ports: [{name: logs, port: 8001, targetPort: logs}]
{{- if $listens }}
---
apiVersion: v1
kind: Service
{{ include "troupe.metadata" (list (print $name "-sockets") . "operator") }}
  {{- with .Values.sockets.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.sockets.service.type }}
  selector: {{- include "troupe.selector" (list . "operator") | nindent 4 }}
  ports: [{name: sockets, port: 8443, targetPort: sockets}]
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "troupe.metadata" (list (print $name "-operator") . "operator") }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "troupe.selector" (list . "operator") | nindent 6 }}
{{- end }}
