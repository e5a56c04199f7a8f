# Needs a Secret named finalsay that holds FINALSAY_DATABASE_URL. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - migrate.yaml
  - deployment.yaml
  - service.yaml
  - purge.yaml
images:
  # Add newName, to name the image in your own registry.
  - name: finalsay
    newTag: 0.3.0
