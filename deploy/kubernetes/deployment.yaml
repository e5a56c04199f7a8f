apiVersion: apps/v1
kind: Deployment
metadata:
  name: finalsay
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: finalsay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: finalsay}
    spec:
      # Longer than the shutdown's delay and timeout together.
      terminationGracePeriodSeconds: 45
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
        # For the audits' cache. Any pod can make it again from the database.
        - {name: home, emptyDir: {}}
      containers:
        - name: finalsay
          image: finalsay
          ports:
            - {name: http, containerPort: 8000}
          env:
            # Goes on serving while the pod is taken out of the Service.
            - {name: FINALSAY_SHUTDOWN_DELAY_SECONDS, value: "5"}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 3
            failureThreshold: 100
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 6
          resources:
            requests: {cpu: 500m, memory: 1Gi}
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
