# It runs before the pods go, and again afterwards, since a pod that was recreated between the two
# has added itself again. If the first run fails, Helm changes nothing.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "zabra.name" . }}-shrink
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: pre-upgrade,pre-rollback,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        app.kubernetes.io/name: zabra
        app.kubernetes.io/instance: {{ .Release.Name | quote }}
        app.kubernetes.io/component: shrink
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "zabra.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: shrink
          {{- include "zabra.container" . | nindent 10 }}
          command:
            - sh
            - -c
            - |
              {{- .Files.Get "scripts/shrink.sh" | replace "\r" "" | trim | nindent 14 }}
          env:
            - {name: REPLICAS, value: {{ quote .Values.replicas }}}
            - name: FIRST_TO_GO
              value: {{ include "zabra.name" . }}-{{ add1 .Values.replicas }}.{{ include "zabra.domain" . }}
            - {name: ZABRA_SERVER, value: {{ include "zabra.addresses" . | quote }}}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: secret, mountPath: /secret, readOnly: true}
            - {name: settings, mountPath: /etc/zabra}
      volumes:
        {{- include "zabra.volumes" . | nindent 8 }}
