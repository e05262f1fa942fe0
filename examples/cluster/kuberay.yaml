# kubectl apply -f kuberay.yaml
#
# It requires the KubeRay operator, an image with keepaway and ray[default] installed, a volume claim
# for the runs, and a secret with Ray's token:
#   kubectl create secret generic ray-token --from-literal=token=$(openssl rand -hex 32)
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: keepaway
spec:
  entrypoint: >-
    keepaway train --address auto --out /runs/big --tracking-uri sqlite:////runs/mlflow.db
    --set search.population=512 --set search.elites=64 --set budget.hours=100000
  backoffLimit: 5  # each retry resumes from the checkpoint
  shutdownAfterJobFinishes: true
  submissionMode: SidecarMode
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # the head runs only the driver
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR-IMAGE
              env: &environment
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: nowhere}
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom: {secretKeyRef: {name: ray-token, key: token}}
              resources: {limits: {cpu: 4, memory: 8Gi}}
              volumeMounts: [{name: runs, mountPath: /runs}]
          volumes: [{name: runs, persistentVolumeClaim: {claimName: keepaway-runs}}]
    workerGroupSpecs:
      - groupName: players
        replicas: 4
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *environment
                resources: {limits: {cpu: 32, memory: 16Gi}}
