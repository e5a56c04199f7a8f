apiVersion: batch/v1
kind: Job
metadata:
  name: finalsay-migrate
spec:
  backoffLimit: 4
  # A Job cannot be changed, so it must be gone before the next release is applied.
  ttlSecondsAfterFinished: 600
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
      containers:
        - name: migrate
          image: finalsay
          args: [migrate]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          envFrom:
            - secretRef: {name: finalsay}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
