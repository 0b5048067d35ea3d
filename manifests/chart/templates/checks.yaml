{{- /* Values that the schema allows one by one, but that cannot work together. */}}
{{- $v := .Values }}
{{- if has .Release.Namespace (list "default" "kube-public") }}
{{- fail (printf "pods in Latchkey's own namespace are never injected, so it cannot be %q; add --namespace latchkey --create-namespace" .Release.Namespace) }}
{{- end }}
{{- /* The webhook reads its settings from the registry's file too, but the registration cannot. */}}
{{- $source := ternary "registry" "registryText" (empty $v.registryText) }}
{{- $file := ternary ($v.registry | default dict) (fromYaml ($v.registryText | default "")) (empty $v.registryText) }}
{{- range $setting, $value := dict "audit" "audit" "fiaas" "fiaas" "vault-agent" "vaultAgent" "no-cluster" "" }}
{{- if and (has (get $file $setting | toString | lower) (list "true" "yes" "on" "y" "1")) (not (get $v $value)) }}
{{- if $value }}
{{- fail (printf "%s sets %s, which would change the webhook but not its registration; remove it there, and use --set %s=true" $source $setting $value) }}
{{- end }}
{{- fail (printf "%s sets %s, so the webhook would not see which namespaces opt in; remove it" $source $setting) }}
{{- end }}
{{- end }}
{{- if and $v.pinnedVersion (or $v.image.digest $v.fetchImage.digest) }}
{{- if ne $v.pinnedVersion .Chart.AppVersion }}
{{- fail (printf "the images' digests are those of %s, but this chart is %s; use --reset-then-reuse-values in place of --reuse-values, and leave pinnedVersion and the digests out of your values" $v.pinnedVersion .Chart.AppVersion) }}
{{- end }}
{{- if or (and $v.image.digest $v.image.tag) (and $v.fetchImage.digest (or $v.fetchImage.tag $v.image.tag)) }}
{{- fail "this chart pins its images by digest, so a tag would have no effect; remove the tag, or set image.digest and fetchImage.digest to \"\"" }}
{{- end }}
{{- end }}
{{- if and $v.hostNetwork (eq (int $v.ports.webhook) 10250) }}
{{- fail "hostNetwork: the kubelet already listens on 10250; set ports.webhook to a free port, such as 10260" }}
{{- end }}
{{- if eq (int $v.ports.webhook) (int $v.ports.metrics) }}
{{- fail "ports.webhook and ports.metrics must differ" }}
{{- end }}
{{- if and $v.hostNetwork $v.networkPolicy.enabled }}
{{- fail "networkPolicy does not apply to pods with hostNetwork; use tls.clientCA instead" }}
{{- end }}
{{- if and $v.networkPolicy.enabled (not $v.networkPolicy.webhookFrom) }}
{{- fail "networkPolicy.webhookFrom must list the addresses that API servers call from" }}
{{- end }}
{{- if eq $v.tls.mode "secret" }}
{{- if not $v.tls.secret.name }}
{{- fail "tls.mode is secret: set tls.secret.name" }}
{{- end }}
{{- if not (contains "-----BEGIN CERTIFICATE-----" $v.tls.secret.caBundle) }}
{{- fail "tls.secret.caBundle must be the CA's certificate as PEM, not base64: --set-file tls.secret.caBundle=ca.crt" }}
{{- end }}
{{- if contains "PRIVATE KEY" $v.tls.secret.caBundle }}
{{- fail "tls.secret.caBundle holds a private key; give only the CA's certificate" }}
{{- end }}
{{- else if or $v.tls.secret.name $v.tls.secret.caBundle }}
{{- fail (printf "tls.secret is set, but tls.mode is %s; set tls.mode to secret" $v.tls.mode) }}
{{- end }}
{{- if and $v.tls.certManager.issuerRef (ne $v.tls.mode "certManager") }}
{{- fail (printf "tls.certManager.issuerRef is set, but tls.mode is %s; set tls.mode to certManager" $v.tls.mode) }}
{{- end }}
{{- if and $v.priorityClass.create (or (not $v.priorityClass.name) (hasPrefix "system-" $v.priorityClass.name)) }}
{{- fail "priorityClass.name is empty or a system class; set priorityClass.create to false" }}
{{- end }}
{{- if hasKey ($v.podLabels | default dict) "app.kubernetes.io/name" }}
{{- fail "podLabels cannot set app.kubernetes.io/name, which the Service selects by" }}
{{- end }}
