# Erases the data that is past each program's retention_days.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: finalsay-purge
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          # A Service named finalsay would otherwise add FINALSAY_* variables of its own.
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
            - {name: home, emptyDir: {}}
          containers:
            - name: purge
              image: finalsay
              args: [purge]
              resources:
                requests: {cpu: 100m, memory: 1Gi}
                limits: {memory: 4Gi}
              envFrom:
                - secretRef: {name: finalsay}
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
                - {name: home, mountPath: /var/lib/finalsay}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
