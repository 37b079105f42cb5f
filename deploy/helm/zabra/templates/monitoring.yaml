{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "zabra.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels:
      {{- include "zabra.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        # A pod keeps its name when its address changes.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
{{- end }}
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "zabra.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ toJson $.Values.monitoring.labels }}
spec:
  {{- . | nindent 2 }}
{{- end }}
