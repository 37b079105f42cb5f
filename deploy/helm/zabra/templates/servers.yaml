{{- $name := include "zabra.name" . -}}
{{- $service := printf "%s.%s" $name .Release.Namespace -}}
{{- range list "ID" "MEMBERS" "JOIN" "DATA_DIR" "LOG_DIR" "SUPER_DIGEST" "ADMIN_LISTEN" "ADMIN_TLS" -}}
{{- if hasKey $.Values.settings (print "ZABRA_" .) -}}
{{- fail (printf "the chart decides ZABRA_%s; take it out of settings" .) -}}
{{- end -}}
{{- end -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  {{- include "zabra.metadata" . | nindent 2 }}
spec:
  serviceName: {{ $name }}-servers
  replicas: {{ .Values.replicas }}
  ordinals: {start: 1}
  # The first server is not ready without the second. Updates still go one pod at a time.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  selector:
    matchLabels:
      {{- include "zabra.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "zabra.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "zabra.pod" . | nindent 6 }}
      {{- if .Values.oneServerPerNode }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "zabra.selector" . | nindent 18 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "zabra.selector" . | nindent 14 }}
      initContainers:
        # The CA's key and the superuser's login are mounted here, and not in the server.
        - name: prepare
          {{- include "zabra.container" . | nindent 10 }}
          command:
            - sh
            - -c
            - |
              {{- .Files.Get "scripts/prepare.sh" | replace "\r" "" | trim | nindent 14 }}
          envFrom:
            - configMapRef: {name: {{ $name }}}
          env:
            - name: ID
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: NAME, value: {{ $name }}}
            - {name: DOMAIN, value: {{ include "zabra.domain" . }}}
            - name: CLIENT_HOSTS
              value: {{ $name }},{{ $service }},{{ $service }}.svc,{{ $service }}.svc.{{ .Values.clusterDomain }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
            - {name: settings, mountPath: /etc/zabra}
            - {name: data, mountPath: /var/lib/zabra}
      containers:
        - name: server
          {{- include "zabra.container" . | nindent 10 }}
          command: [zabra, server, --config, /etc/zabra/zabra.toml]
          env:
            - {name: ZABRA_DATA_DIR, value: /var/lib/zabra/data}
            # For `kubectl exec POD -- zabra ...`.
            - {name: ZABRA_SERVER, value: "localhost:2181"}
            - {name: ZABRA_CA, value: /etc/zabra-ca/ca.pem}
            - {name: ZABRA_CERT, value: /etc/zabra/server.pem}
            - {name: ZABRA_KEY, value: /etc/zabra/server.key}
            {{- range $variable, $value := .Values.settings }}
            - {name: {{ $variable }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9181}
          # A server answers once it has loaded its data. This gives it half an hour.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 900
          # This does not depend on the others, so a lost majority restarts nobody.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 3
            failureThreshold: 3
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 3
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: ca, mountPath: /etc/zabra-ca, readOnly: true}
            - {name: settings, mountPath: /etc/zabra, readOnly: true}
            - {name: data, mountPath: /var/lib/zabra}
      volumes:
        {{- include "zabra.volumes" . | nindent 8 }}
        - name: ca
          secret:
            secretName: {{ quote .Values.secretName }}
            items:
              - {key: ca.pem, path: ca.pem}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.storage.size }}
