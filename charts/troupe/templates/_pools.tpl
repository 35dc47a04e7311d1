{{/* The pools as JSON, each with its defaults filled in and checked. */}}
{{- define "troupe.pools" -}}
{{- $pools := dict }}
{{- $defaults := dict }}
{{- range $name, $given := .Values.runners }}
{{- if kindIs "map" $given }}
{{- $pool := mergeOverwrite (deepCopy $.Values.runnerDefaults) (deepCopy $given) }}
{{- $_ := set $pool "mode" (lower $pool.mode) }}
{{- range list "podLabels" "podAnnotations" }}{{ $_ = set $pool . (get $pool . | default dict) }}{{ end }}
{{- if and (not $.Values.operator.enabled) (or $given.namespace $given.sourcesFrom $pool.autoscaling) (ne $pool.mode "database") }}
{{- fail (printf "runners.%s: namespace, sourcesFrom and autoscaling need the operator in this release; set sourcesFrom on the Runner, beside the operator" $name) }}
{{- end }}
{{- if $given.namespace }}
{{- if or (ne (lower ($given.mode | default "outbound")) "outbound") $given.allowedNamespaces }}
{{- fail (printf "runners.%s.namespace makes a private outbound pool, so it takes no other mode and no allowedNamespaces" $name) }}
{{- end }}
{{- $_ = set $pool "mode" "outbound" }}
{{- $_ = set $pool "allowedNamespaces" list }}
{{- $_ = set $pool "default" (ne (toString $given.default) "false") }}
{{- end }}
{{- $_ = set $pool "namespace" ($given.namespace | default $.Release.Namespace) }}
{{- with $given.sourcesFrom }}
{{- $fetcher := ternary (dict "name" .) . (kindIs "string" .) }}
{{- $sibling := get $.Values.runners $fetcher.name | default dict }}
{{- if and (kindIs "string" .) (not (kindIs "map" (get $.Values.runners .))) }}
{{- fail (printf "runners.%s.sourcesFrom: this release has no pool %s; for another Runner, set sourcesFrom.name" $name .) }}
{{- end }}
{{- $_ = set $pool "sourcesFrom" (dict "name" $fetcher.name "namespace" ($fetcher.namespace | default $sibling.namespace | default $.Release.Namespace)) }}
{{- end }}
{{- $socket := ne $pool.mode "database" }}
{{- if not (hasKey $pool "replicas") }}{{ $_ = set $pool "replicas" (ternary 1 2 $socket) }}{{ end }}
{{- $most := int $pool.replicas }}
{{- with $pool.autoscaling }}{{ $most = int (.maxReplicas | default 10) }}{{ end }}
{{- $_ = set $pool "pooled" (and $socket (or (gt $most 1) (not (empty $pool.autoscaling)))) }}
{{- if and $socket (gt $most 25) }}
{{- fail (printf "runners.%s may have 25 replicas in %s mode: a Runner has 50 sockets, and a rollout may need two for each" $name $pool.mode) }}
{{- end }}
{{- if $pool.autoscaling }}
{{- if gt (int $pool.autoscaling.minReplicas) (int ($pool.autoscaling.maxReplicas | default 10)) }}
{{- fail (printf "runners.%s.autoscaling.minReplicas must not exceed maxReplicas" $name) }}
{{- end }}
{{- end }}
{{- if $pool.default }}
{{- with get $defaults $pool.namespace }}{{ fail (printf "runners.%s.default and runners.%s.default are both true; set one to false" . $name) }}{{ end }}
{{- $_ = set $defaults $pool.namespace $name }}
{{- end }}
{{- $watched := include "troupe.namespaces" $ | fromJsonArray }}
{{- range $pool.allowedNamespaces }}
{{- if not (or (has . $watched) (has "*" $watched) (eq . "*")) }}
{{- fail (printf "runners.%s.allowedNamespaces has %s, which watchNamespaces lacks" $name .) }}
{{- end }}
{{- end }}
{{- range $pool.env }}
{{- if regexMatch "^(RTE_(MODE|MAX_JOBS|DRAIN_SECONDS|STATE_DIR|ENGINE_DIR|TOKEN|URL|REGISTER|NAME|POOLED)|DATABASE_URL|ENCRYPTION_SECRET|APP_URL|PORT)$" .name }}
{{- fail (printf "runners.%s.env must not set %s; the chart does" $name .name) }}
{{- end }}
{{- end }}
{{- $environment := $pool.executionEnvironment | default dict }}
{{- if $environment.image }}
{{- range $pool.env }}
{{- if eq .name "RTE_ANSIBLE_PYTHON" }}
{{- fail (printf "runners.%s.env must not set RTE_ANSIBLE_PYTHON; set executionEnvironment.python" $name) }}
{{- end }}
{{- end }}
{{- range $pool.volumes }}
{{- if has .name (list "troupe" "engine-socket" "rte-tmp") }}
{{- fail (printf "runners.%s.volumes must not have one named %s; executionEnvironment needs that name" $name .name) }}
{{- end }}
{{- end }}
{{- /* The containers share their files, so they need the same uid. */}}
{{- with $environment.runAsUser }}
{{- $_ = set $pool "podSecurityContext" (merge ($pool.podSecurityContext | default dict) (dict "runAsUser" .)) }}
{{- end }}
{{- else if and $given.executionEnvironment (not (hasKey $given.executionEnvironment "image")) }}
{{- fail (printf "runners.%s.executionEnvironment.image is required" $name) }}
{{- end }}
{{- $_ = set $pool "executionEnvironment" (ternary dict $environment (empty $environment.image)) }}
{{- $image := ternary (dict "reference" $pool.image) $pool.image (kindIs "string" $pool.image) }}
{{- $_ = set $pool "image" (mergeOverwrite (deepCopy $.Values.image) $image) }}
{{- $_ = set $pool "fullName" (printf "%s-rte-%s" (include "troupe.name" $) $name) }}
{{- /* A socket pool is not trusted with the others' token. */}}
{{- $shared := and $.Values.existingSecret (or (not $socket) (and (eq $pool.mode "outbound") (not $.Values.operator.enabled))) }}
{{- $_ = set $pool "token" (ternary (dict "name" $.Values.existingSecret "key" "RTE_TOKEN") (dict "name" $pool.fullName "key" "token") (not (empty $shared))) }}
{{- if or $.Values.operator.enabled $socket }}
{{- $_ = set $pools $name $pool }}
{{- else if ne $name "default" }}
{{- fail (printf "runners.%s.mode must be outbound or inbound when operator.enabled is false" $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $pool := $pools }}
{{- $fetcher := get $pools (dig "sourcesFrom" "name" "" $pool) }}
{{- if and $fetcher (eq $fetcher.namespace $pool.sourcesFrom.namespace) }}
{{- $admitted := append ($fetcher.allowedNamespaces | default list) $fetcher.namespace }}
{{- if $fetcher.sourcesFrom }}
{{- fail (printf "runners.%s.sourcesFrom names a pool that has sourcesFrom itself" $name) }}
{{- else if not (or (has $pool.namespace $admitted) (has "*" $admitted)) }}
{{- fail (printf "runners.%s.sourcesFrom must name a pool that takes the Jobs of %s, such as another with that namespace" $name $pool.namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- if not (or $pools .Values.operator.enabled) }}
{{- fail "operator.enabled is false, so set runners.NAME.mode to outbound or inbound" }}
{{- end }}
{{- toJson $pools }}
{{- end }}
