{{- /* Values that are reused from an older chart have no `dashboard`. */}}
{{- $dashboard := .Values.dashboard | default dict }}
{{- if $dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: latchkey-dashboard
  namespace: {{ $dashboard.namespace | default .Release.Namespace | quote }}
  labels:
    {{- merge (include "latchkey.labels" . | fromYaml) ($dashboard.labels | default (dict "grafana_dashboard" "1")) | toYaml | nindent 4 }}
  {{- with $dashboard.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  latchkey.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
