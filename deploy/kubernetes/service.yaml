apiVersion: v1
kind: Service
metadata:
  name: finalsay
spec:
  selector: {app.kubernetes.io/name: finalsay}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: finalsay
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: finalsay}
