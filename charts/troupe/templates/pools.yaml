{{- range $name, $pool := include "troupe.pools" . | fromJson }}
{{- $labels := list $ "rte" $name }}
{{- $metadata := include "troupe.metadata" (prepend $labels (print $pool.namespace "/" $pool.fullName)) }}
{{- $host := printf "%s.%s.svc" $pool.fullName $.Release.Namespace }}
{{- $remote := $.Values.remote }}
{{- $environment := $pool.executionEnvironment }}
{{- $scratch := concat (list "state" "tmp") (ternary (list "troupe" "engine-socket" "rte-tmp") list (not (empty $environment))) }}
{{- $authority := "" }}
{{- if eq $pool.mode "outbound" }}
{{- $authority = ternary (include "troupe.listenerSecret" $) $remote.caSecret $.Values.operator.enabled }}
{{- /* A pod can mount only its own namespace's Secrets, so the hook copies the CA. */}}
{{- if ne $pool.namespace $.Release.Namespace }}{{ $authority = $pool.fullName }}{{ end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  {{- if not $pool.autoscaling }}
  replicas: {{ int $pool.replicas }}
  {{- end }}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "troupe.selector" $labels | nindent 6 }}
  template:
    {{- $_ := set $pool.podLabels "troupe.run/mode" $pool.mode }}
    {{- if and $.Values.operator.enabled $.Values.operator.markBusyPods }}
    {{- /* Without this annotation, the emptyDir volumes would keep Cluster Autoscaler from evicting even an idle pod. */}}
    {{- $_ = merge $pool.podAnnotations (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" (join "," $scratch)) }}
    {{- end }}
    {{- include "troupe.podMetadata" (list $ $pool "rte" $name) | nindent 4 }}
    spec:
      {{- include "troupe.podSpec" (list $ $pool) | nindent 6 }}
      serviceAccountName: {{ $pool.serviceAccount.name | default $pool.fullName }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add (int $pool.drainSeconds) 60 }}
      {{- if $environment }}
      initContainers: {{- include "troupe.engineContainers" $pool | nindent 8 }}
      {{- end }}
      containers:
        - name: rte
          {{- include "troupe.image" $pool.image | nindent 10 }}
          command: [troupe-rte]
          env:
            - {name: RTE_MODE, value: {{ $pool.mode }}}
            - {name: RTE_MAX_JOBS, value: "{{ int $pool.maxJobs }}"}
            - {name: RTE_DRAIN_SECONDS, value: "{{ int $pool.drainSeconds }}"}
            - {name: RTE_STATE_DIR, value: /state}
            {{- if $environment }}
            - {name: RTE_ENGINE_DIR, value: /troupe-socket}
            {{- end }}
            {{- include "troupe.fromSecret" (list "RTE_TOKEN" $pool.token.name $pool.token.key) | nindent 12 }}
            {{- if eq $pool.mode "database" }}
            - {name: RTE_URL, value: "http://{{ $host }}:8000"}
            - {name: RTE_REGISTER, value: "0"}
            {{- include "troupe.ledgerEnv" $ | nindent 12 }}
            {{- else if eq $pool.mode "inbound" }}
            - {name: TLS_CERT_FILE, value: /tls/tls.crt}
            - {name: TLS_KEY_FILE, value: /tls/tls.key}
            {{- else if $.Values.operator.enabled }}
            - {name: RTE_NAME, value: "{{ $pool.namespace }}/{{ $name }}"}
            - {name: APP_URL, value: "https://{{ include "troupe.name" $ }}-sockets.{{ $.Release.Namespace }}.svc:8443"}
            {{- else }}
            - {name: RTE_NAME, value: {{ list $remote.namespace $name | compact | join "/" | quote }}}
            - {name: APP_URL, value: {{ required "remote.appUrl is required for an outbound pool when operator.enabled is false" $remote.appUrl | quote }}}
            {{- if $pool.pooled }}
            - {name: RTE_POOLED, value: "1"}
            {{- end }}
            {{- with $remote.joinTokenSecret }}
            {{- include "troupe.fromSecret" (list "RTE_JOIN_TOKEN" . "token") | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- if $authority }}
            - {name: TLS_CA_FILE, value: /tls/ca.crt}
            {{- end }}
            {{- $passed := list }}
            {{- range $pool.env }}
            {{- /* These name paths in the execution environment, and would break the programs of Troupe's image. */}}
            {{- if not (and $environment (hasKey . "value") (regexMatch "^(PATH|PYTHON.*|LD_.*)$" .name)) }}
            - {{ toJson . }}
            {{- if hasKey . "value" }}{{ $passed = append $passed .name }}{{ end }}
            {{- end }}
            {{- end }}
            {{- if and $passed (not (has "RTE_PASS_ALSO" $passed)) }}
            - {name: RTE_PASS_ALSO, value: {{ join " " $passed | quote }}}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            {{- if eq $pool.mode "inbound" }}
            - {name: socket, containerPort: 8443}
            {{- end }}
          {{- include "troupe.probes" $ | nindent 10 }}
          {{- include "troupe.restricted" $ | nindent 10 }}
          resources: {{ ternary $pool.resources ($environment.rteResources | default dict) (empty $environment) | toJson }}
          volumeMounts:
            - {name: state, mountPath: /state}
            {{- if $environment }}
            - {name: rte-tmp, mountPath: /tmp}
            - {name: engine-socket, mountPath: /troupe-socket, readOnly: true}
            {{- else }}
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- if or $authority (eq $pool.mode "inbound") }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range $pool.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- /* A volume of the pool's own named state or tmp takes the place of the empty one. */}}
        {{- $empty := $scratch }}
        {{- range $pool.volumes }}
        - {{ toJson . }}
        {{- $empty = without $empty .name }}
        {{- end }}
        {{- range $empty }}
        - {name: {{ . }}, emptyDir: {}}
        {{- end }}
        {{- if $authority }}
        - {name: tls, secret: {secretName: {{ quote $authority }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- else if eq $pool.mode "inbound" }}
        - {name: tls, secret: {secretName: {{ $pool.fullName }}, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}}
        {{- end }}
---
apiVersion: v1
kind: Service
{{ $metadata }}
spec:
  selector: {{- include "troupe.selector" $labels | nindent 4 }}
  ports: [{name: http, port: 8000, targetPort: http}]
{{- if eq $pool.mode "inbound" }}
---
apiVersion: v1
kind: Service
{{ include "troupe.metadata" (prepend $labels (print $pool.fullName "-tls")) }}
  {{- with $pool.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $pool.service.type }}
  # A draining pod is not ready, but the operator must still be able to reconnect to it.
  publishNotReadyAddresses: true
  selector: {{- include "troupe.selector" $labels | nindent 4 }}
  ports: [{name: socket, port: 8443, targetPort: socket}]
{{- end }}
{{- if not $pool.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
  {{- with $pool.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ $metadata }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "troupe.selector" $labels | nindent 6 }}
{{- if $.Values.operator.enabled }}
---
apiVersion: troupe.run/v1alpha1
kind: Runner
{{ include "troupe.metadata" (prepend $labels (print $pool.namespace "/" $name)) }}
spec:
  mode: {{ title $pool.mode }}
  {{- if eq $pool.mode "database" }}
  url: http://{{ $host }}:8000
  {{- else if eq $pool.mode "inbound" }}
  url: https://{{ $pool.fullName }}-tls.{{ $.Release.Namespace }}.svc:8443
  {{- end }}
  tokenSecretRef: {{ toJson $pool.token }}
  default: {{ $pool.default }}
  unavailablePolicy: Wait
  {{- if $pool.pooled }}
  pooled: true
  {{- end }}
  {{- with $pool.sourcesFrom }}
  sourcesFrom: {{ toJson . }}
  {{- end }}
  {{- with $pool.allowedNamespaces }}
  allowedNamespaces: {{ toJson . }}
  {{- end }}
  {{- with $pool.autoscaling }}
  autoscaling: {{ merge (dict "deploymentRef" (dict "name" $pool.fullName)) . | toJson }}
  {{- end }}
{{- end }}
{{- end }}
